//! Follows RoCE and its CNPs through a SONiC switch's tables.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use roce_model::listing::{Findings, Listing};
use roce_model::policy::{Dscp, Policy};
use roce_model::text::{natural, some_of};
use roce_model::{Finding, Kind, Status};

use crate::audit::config::sonic::{Sonic, numbers};
use crate::audit::kinds;

const MERGE: &str = "`rocemark render sonic --port PORT` writes tables that replace the port's QoS maps, and says what they take away";
const MAX_FINDINGS: usize = 8192;

/// Ports with the same result share one finding.
pub fn check(
    sonic: &Sonic,
    ports: &[&str],
    policy: &Policy,
    listing: Listing,
) -> Result<Vec<Finding>> {
    let mut groups: Vec<(Finding, Vec<&str>)> = Vec::new();
    let mut positions: HashMap<(&Kind, String), usize> = HashMap::new();
    for &port in ports {
        let chain = Chain { sonic, port, policy };
        for finding in chain.data().into_iter().chain(chain.cnp()) {
            let at =
                *positions.entry((finding.kind, finding.message.clone())).or_insert(groups.len());
            if at == groups.len() {
                groups.push((finding, Vec::new()));
            }
            groups[at].1.push(port);
        }
        ensure!(
            groups.len() <= MAX_FINDINGS,
            "its ports differ in more than the limit of {MAX_FINDINGS} ways: choose some with --port"
        );
    }
    let mut findings = Findings::new(listing);
    for (finding, ports) in groups {
        findings.push(Finding { subject: some_of(&ports, 3), ..finding }.subjects(ports));
    }
    findings.finish()
}

pub fn ports_without_qos(sonic: &Sonic) -> Option<Finding> {
    let configured: HashSet<&str> = sonic.ports().into_iter().collect();
    let mut bare: Vec<&str> =
        sonic.active_ports().filter(|port| !configured.contains(port)).collect();
    bare.sort_by_key(|port| natural(port));
    let message = "up, but with no QoS settings: if RoCE crosses there, it is lossy";
    (!bare.is_empty()).then(|| {
        Finding::new(kinds::SWITCH_CLASS, Status::Unknown, some_of(&bare, 3), message)
            .subjects(bare)
            .fix(MERGE)
    })
}

struct Chain<'a> {
    sonic: &'a Sonic,
    port: &'a str,
    policy: &'a Policy,
}

/// A value in one of the port's maps, and where it stands; or why there is none.
type Looked = Result<(u8, String), String>;

impl Chain<'_> {
    fn look_up(&self, field: &str, table: &str, key: u8) -> Looked {
        let map = self
            .sonic
            .of_port(self.port, field)
            .ok_or_else(|| format!("PORT_QOS_MAP names no {field}"))?;
        if !self.sonic.has(table, map) {
            return Err(format!("{table}|{map} is not in the file"));
        }
        let value =
            self.sonic.field(table, map, &key.to_string()).and_then(|value| value.parse().ok());
        value
            .map(|value| (value, format!("{table}|{map}")))
            .ok_or_else(|| format!("{table}|{map} has no entry for {key}"))
    }

    fn class(&self, dscp: Dscp) -> Looked {
        self.look_up("dscp_to_tc_map", "DSCP_TO_TC_MAP", dscp.value())
    }

    fn queue(&self, class: u8) -> Looked {
        self.look_up("tc_to_queue_map", "TC_TO_QUEUE_MAP", class)
    }

    fn of_queue(&self, queue: u8, field: &str) -> Option<&str> {
        self.sonic.field("QUEUE", &format!("{}|{queue}", self.port), field)
    }

    fn lossless(&self) -> Vec<u8> {
        numbers(self.sonic.of_port(self.port, "pfc_enable").unwrap_or_default()).collect()
    }

    fn data(&self) -> Vec<Finding> {
        let roce = &self.policy.roce;
        let (dscp, priority) = (roce.dscp, roce.priority);
        let (class, origin) = match self.class(dscp) {
            Ok(found) => found,
            Err(why) => {
                // Without a map the port does not look at DSCP at all.
                let status =
                    if why.ends_with("not in the file") { Status::Unknown } else { Status::Fail };
                return vec![
                    Finding::new(
                        kinds::SWITCH_CLASS,
                        status,
                        "",
                        format!("DSCP {dscp} has no class: {why}"),
                    )
                    .values(None::<u8>, "DSCP_TO_TC_MAP", priority)
                    .fix(MERGE),
                ];
            }
        };
        let group = self.look_up("tc_to_pg_map", "TC_TO_PRIORITY_GROUP_MAP", class);
        let is_right = group.as_ref().map_or(class, |(group, _)| *group) == priority;
        let way = group
            .as_ref()
            .map_or(String::new(), |(group, _)| format!(" and priority group {group}"));
        let verdict = if is_right {
            String::new()
        } else {
            format!("; the policy's lossless priority is {priority}")
        };
        let finding = Finding::new(
            kinds::SWITCH_CLASS,
            if is_right { Status::Pass } else { Status::Fail },
            "",
            format!("DSCP {dscp} goes to class {class} ({origin}){way}{verdict}"),
        );
        let mut findings = vec![
            finding
                .values(Some(class), &origin, priority)
                .fix(format!("set \"{dscp}\": \"{priority}\" in {origin}; {MERGE}")),
        ];
        findings.extend(
            group.as_ref().err().map(|why| unknown(kinds::SWITCH_CLASS, "its priority group", why)),
        );
        findings.push(self.pfc(group.map_or(class, |(group, _)| group)));
        match self.queue(class) {
            Ok((queue, _)) => findings.extend(
                [self.ecn(queue), self.scheduler(queue)]
                    .into_iter()
                    .chain(self.paused_queue(queue).filter(|_| is_right)),
            ),
            Err(why) => {
                findings.push(unknown(
                    kinds::SWITCH_ECN,
                    "its queue, and so its ECN marking,",
                    &why,
                ));
            }
        }
        findings
    }

    fn pfc(&self, group: u8) -> Finding {
        let found = self.sonic.of_port(self.port, "pfc_enable").unwrap_or("none");
        let (status, is) = match (self.lossless().contains(&group), self.policy.host.pfc) {
            (true, _) => (Status::Pass, "lossless"),
            (false, 0) => (Status::Pass, "lossy, as the policy wants"),
            (false, _) => (Status::Fail, "lossy"),
        };
        let priority = self.policy.roce.priority;
        Finding::new(
            kinds::SWITCH_PFC,
            status,
            "",
            format!("RoCE's priority {group} is {is} (pfc_enable: {found})"),
        )
        .values(Some(found), "PORT_QOS_MAP pfc_enable", priority)
        .fix(if self.lossless().contains(&priority) {
            format!("move RoCE to class {priority}")
        } else {
            format!("config interface pfc priority PORT {priority} on")
        })
    }

    fn paused_queue(&self, queue: u8) -> Option<Finding> {
        let priority = self.policy.roce.priority;
        let (paused, origin) = self
            .look_up("pfc_to_queue_map", "MAP_PFC_PRIORITY_TO_QUEUE", priority)
            .ok()
            .filter(|(paused, _)| *paused != queue)?;
        let finding = Finding::new(
            kinds::SWITCH_PFC,
            Status::Fail,
            "",
            format!(
                "a pause for priority {priority} stops queue {paused} ({origin}), but RoCE is \
                 in queue {queue}"
            ),
        );
        Some(
            finding
                .values(Some(paused), &origin, queue)
                .fix(format!("set \"{priority}\": \"{queue}\" in {origin}")),
        )
    }

    fn ecn(&self, queue: u8) -> Finding {
        let Some(profile) = self.of_queue(queue, "wred_profile") else {
            let finding = Finding::new(
                kinds::SWITCH_ECN,
                Status::Fail,
                "",
                format!("RoCE's queue {queue} has no WRED profile, so nothing is marked CE"),
            );
            return finding
                .values(Some("none"), "QUEUE wred_profile", "a profile with ecn_all")
                .fix(format!("give RoCE's queue a wred_profile; {MERGE}"));
        };
        let origin = format!("WRED_PROFILE|{profile}");
        if !self.sonic.has("WRED_PROFILE", profile) {
            return unknown(
                kinds::SWITCH_ECN,
                "ECN marking",
                &format!("{origin} is not in the file"),
            );
        }
        let field = |name| self.sonic.field("WRED_PROFILE", profile, name);
        let ecn = field("ecn").unwrap_or("ecn_none").to_lowercase();
        // Packets are green unless a policer says otherwise.
        let is_enabled =
            field("wred_green_enable").is_none_or(|enabled| !enabled.eq_ignore_ascii_case("false"));
        let marks = (ecn == "ecn_all" || ecn.contains("green")) && is_enabled;
        let range = field("green_min_threshold")
            .zip(field("green_max_threshold"))
            .map_or(String::new(), |(min, max)| format!(", from {min} to {max} bytes"));
        let number = |name| field(name).and_then(|value| value.parse::<u64>().ok());
        let is_backwards = number("green_min_threshold")
            .zip(number("green_max_threshold"))
            .is_some_and(|(min, max)| min > max);
        let (status, message, fix) = if !marks {
            (
                Status::Fail,
                "does not mark green packets".into(),
                r#"set "ecn": "ecn_all" and "wred_green_enable": "true""#,
            )
        } else if is_backwards {
            (
                Status::Fail,
                format!("has thresholds that run backwards{range}"),
                "put green_min_threshold below green_max_threshold",
            )
        } else if number("green_drop_probability") == Some(0) {
            (
                Status::Warn,
                format!("marks with probability 0{range}"),
                "raise green_drop_probability",
            )
        } else {
            (Status::Pass, format!("marks CE{range}"), "")
        };
        Finding::new(
            kinds::SWITCH_ECN,
            status,
            "",
            format!("RoCE's queue {queue} {message} ({origin}: {ecn})"),
        )
        .values(Some(&ecn), &origin, "ecn_all")
        .fix(format!("{fix} in {origin}"))
    }

    /// The scheduler's type and weight, and where they stand.
    fn schedule(&self, queue: u8) -> Option<(String, Option<&str>, String)> {
        let name = self.of_queue(queue, "scheduler")?;
        Some((
            self.sonic.field("SCHEDULER", name, "type")?.to_uppercase(),
            self.sonic.field("SCHEDULER", name, "weight"),
            format!("SCHEDULER|{name}"),
        ))
    }

    fn scheduler(&self, queue: u8) -> Finding {
        let Some((kind, weight, origin)) = self.schedule(queue) else {
            return unknown(
                kinds::SWITCH_SCHEDULER,
                &format!("the scheduling of queue {queue}"),
                "the file gives it no scheduler",
            );
        };
        if !["DWRR", "WRR", "STRICT"].contains(&kind.as_str()) {
            let message = format!(
                "RoCE's queue {queue} has a scheduler of no type that SONiC knows ({origin})"
            );
            return Finding::new(kinds::SWITCH_SCHEDULER, Status::Fail, "", message)
                .values(Some(kind), &origin, "DWRR, WRR or STRICT")
                .fix(format!("set \"type\": \"DWRR\" in {origin}"));
        }
        let found = weight
            .filter(|_| kind != "STRICT")
            .map_or(kind.clone(), |weight| format!("{kind} with weight {weight}"));
        let status =
            if kind != "STRICT" && weight == Some("0") { Status::Fail } else { Status::Pass };
        Finding::new(
            kinds::SWITCH_SCHEDULER,
            status,
            "",
            format!("RoCE's queue {queue} is scheduled {found} ({origin})"),
        )
        .values(Some(found), &origin, "a weight above 0")
        .fix(format!("raise the weight in {origin}"))
    }

    fn cnp(&self) -> Option<Finding> {
        let roce = &self.policy.roce;
        let dscp = roce.cnp_dscp;
        let way =
            self.class(dscp).and_then(|(class, origin)| Ok((class, origin, self.queue(class)?.0)));
        let (class, origin, queue) = match way {
            Ok(way) => way,
            Err(why) => {
                return Some(unknown(
                    kinds::SWITCH_CNP,
                    &format!("the queue of CNPs (DSCP {dscp})"),
                    &why,
                ));
            }
        };
        let data_queue = self
            .class(roce.dscp)
            .and_then(|(class, _)| self.queue(class))
            .ok()
            .map(|(queue, _)| queue);
        let scheduled =
            self.schedule(queue).map_or(String::new(), |(kind, ..)| format!(", scheduled {kind}"));
        let (status, note) = match () {
            () if data_queue == Some(queue) && dscp != roce.dscp => {
                (Status::Warn, ", behind the data that they should slow".into())
            }
            () if class != roce.cnp_priority => {
                (Status::Warn, format!("; the policy says {}", roce.cnp_priority))
            }
            () => (Status::Pass, String::new()),
        };
        let finding = Finding::new(
            kinds::SWITCH_CNP,
            status,
            "",
            format!(
                "CNPs (DSCP {dscp}) go to class {class} ({origin}) and queue \
                 {queue}{scheduled}{note}"
            ),
        );
        Some(
            finding
                .values(Some(class), &origin, roce.cnp_priority)
                .fix(format!("set \"{dscp}\": \"{}\" in {origin}", roce.cnp_priority)),
        )
    }
}

fn unknown(kind: &'static Kind, what: &str, why: &str) -> Finding {
    Finding::new(kind, Status::Unknown, "", format!("{what} is unknown: {why}"))
        .fix("check the whole config_db.json, or set it instead of leaving it to the platform")
}
