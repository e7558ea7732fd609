//! What belongs to a physical link: DCB, pause and DCQCN. Each member of a bond is judged alone.

use roce_diagnose::detect::{cnp_class, dcbx_mismatch};
use roce_model::host::{Dcb, Netdev, Port};
use roce_model::policy::{Dscp, Policy, Trust, priority_list};
use roce_model::text::quoted;
use roce_model::{Finding, Kind, Status};

use super::Compared;
use super::port::subject;
use crate::audit::kinds;
use crate::enforce::apply::classes_of;

/// ionic has no dcbnl; AMD's guide UG1801 sets all of this with its own tool.
const IONIC_FIX: &str = "use nicctl, from AMD: through ethtool, PFC would turn into link pause";

pub fn check(port: &Port, policy: &Policy) -> Vec<Finding> {
    // A VF shares the link of its PF, which is judged for it.
    if port.is_vf() {
        return Vec::new();
    }
    if port.links.is_empty() {
        let message =
            "its network interface is not in view, so trust, PFC, ETS and DCQCN are unknown";
        return vec![
            Finding::new(kinds::NETDEV, Status::Unknown, subject(port), message)
                .fix("run in the network namespace that has the interface"),
        ];
    }
    let mut findings = Vec::new();
    for link in &port.links {
        let subject = if port.is_bond {
            format!("{} (member of {})", link.name, port.device)
        } else {
            link.name.clone()
        };
        let link = Link { port, link, subject, policy };
        findings.extend(link.classification());
        findings.extend([link.pfc(), link.link_pause(), link.ets()]);
        findings.extend(link.link.dcb.iter().flat_map(|dcb| link.exchange(dcb)));
        findings.extend(link.congestion_control());
    }
    findings
}

struct Link<'a> {
    port: &'a Port,
    link: &'a Netdev,
    subject: String,
    policy: &'a Policy,
}

impl Link<'_> {
    fn compare<'a>(
        &'a self,
        kind: &'static Kind,
        what: &'a str,
        origin: &'a str,
        severity: Status,
    ) -> Compared<'a> {
        Compared { kind, subject: &self.subject, what, origin, severity }
    }

    /// Its name, as a word of a command.
    fn word(&self) -> String {
        quoted(&self.link.name)
    }

    fn is_ionic(&self) -> bool {
        self.port.driver.as_deref().unwrap_or(&self.port.device).starts_with("ionic")
    }

    /// `fix`, unless the driver is known to have no dcbnl.
    fn with_dcb(&self, fix: String) -> String {
        if self.is_ionic() && self.link.dcb.is_none() { IONIC_FIX.into() } else { fix }
    }

    fn classification(&self) -> Vec<Finding> {
        let roce = &self.policy.roce;
        let name = self.word();
        let dcb = self.link.dcb.as_ref();
        let map = |dscp: Dscp, priority: u8| {
            format!("rocemark apply, or: dcb app replace dev {name} dscp-prio {dscp}:{priority}")
        };
        let trust = self
            .compare(kinds::TRUST, "the trusted header", "dcbnl", Status::Fail)
            .equal(dcb.map(|dcb| dcb.trust().name()), self.policy.host.trust.name());
        let fix = if self.policy.host.trust == Trust::Dscp {
            map(roce.dscp, roce.priority)
        } else {
            format!("rocemark apply, or: dcb app flush dev {name} dscp-prio")
        };
        let mut findings = vec![trust.fix(self.with_dcb(fix))];
        match dcb.map(|dcb| (dcb, dcb.trust())) {
            Some((dcb, Trust::Dscp)) => {
                for (dscp, wanted) in classes_of(roce) {
                    let severity = if dscp == roce.dscp { Status::Fail } else { Status::Warn };
                    // Drivers differ in what they do with a DSCP that has no entry.
                    let found = dcb.priorities_of(dscp).into_iter().max();
                    findings.push(
                        self.compare(
                            kinds::DSCP_PRIORITY,
                            &format!("the priority of DSCP {dscp}"),
                            "dcbnl's application table",
                            severity,
                        )
                        .equal(found, wanted)
                        .fix(map(dscp, wanted)),
                    );
                }
            }
            Some((_, Trust::Pcp)) => findings.extend(self.vlans()),
            None if self.policy.host.trust == Trust::Pcp => findings.extend(self.vlans()),
            None => {}
        }
        findings
    }

    /// Under PCP trust the priority comes from a VLAN tag, by way of the socket priority.
    fn vlans(&self) -> Vec<Finding> {
        let (from, wanted) =
            (u32::from(self.policy.roce.tos().legacy_priority()), self.policy.roce.priority);
        let Some(vlans) = self.port.vlans.as_ref().filter(|vlans| !vlans.is_empty()) else {
            let found = self
                .port
                .vlans
                .as_ref()
                .map(|_| ("none, so under PCP trust RoCE runs at priority 0", false));
            return vec![
                self.compare(kinds::VLAN_EGRESS, "its VLAN", "/proc/net/vlan/config", Status::Fail)
                    .judge(found, "a tagged link, or DSCP trust")
                    .fix("trust DSCP (rocemark apply), or run RoCE on a VLAN with an egress map"),
            ];
        };
        let finding = |vlan: &roce_model::host::Vlan| {
            let pcp = vlan
                .egress
                .iter()
                .find(|(priority, _)| *priority == from)
                .map_or(0, |(_, pcp)| *pcp);
            let (what, origin) = (
                format!("the PCP that {} gives socket priority {from}", vlan.name),
                format!("/proc/net/vlan/{}", vlan.name),
            );
            self.compare(kinds::VLAN_EGRESS, &what, &origin, Status::Warn)
                .equal(Some(pcp), wanted)
                .fix(format!(
                    "ip link set dev {} type vlan egress-qos-map {from}:{wanted}",
                    quoted(&vlan.name)
                ))
        };
        vlans.iter().map(finding).collect()
    }

    fn lossless_priorities(&self) -> Option<u8> {
        self.link.dcb.as_ref()?.pfc
    }

    fn pfc(&self) -> Finding {
        let wanted = self.policy.host.pfc;
        let switches: String = (0..8)
            .filter(|priority| wanted >> priority & 1 != 0)
            .map(|priority| format!(" {priority}:on"))
            .collect();
        // Pasted for each member in a row, dcb would take a whole bond down.
        let fix = if self.port.is_bond {
            "rocemark apply # it can take the link down, so it changes one member at a time".into()
        } else {
            format!(
                "rocemark apply, or: dcb pfc set dev {} prio-pfc all:off{switches} # either can \
                 take the link down",
                self.word()
            )
        };
        self.compare(kinds::PFC, "the set of lossless priorities", "dcbnl", Status::Fail)
            .equal(self.lossless_priorities().map(priority_list), priority_list(wanted))
            .fix(self.with_dcb(fix))
    }

    fn link_pause(&self) -> Finding {
        let what = "link pause, which stops every priority,";
        let compared = self.compare(kinds::LINK_PAUSE, what, "ethtool", Status::Warn);
        // Linux 6.12, ionic_ethtool.c: `ionic_get_pauseparam` says "on" for either kind of pause,
        // and `ionic_set_pauseparam` always chooses link pause.
        if self.is_ionic() && self.link.link_pause != Some(false) {
            return compared
                .equal(None, "off")
                .cause("ionic reports PFC and link pause alike")
                .fix(IONIC_FIX);
        }
        let found = self.link.link_pause.map(|on| if on { "on" } else { "off" });
        compared.equal(found, "off").fix(self.link_pause_fix())
    }

    /// Until PFC has taken over, link pause is all that keeps the link lossless.
    fn link_pause_fix(&self) -> String {
        let wanted = self.policy.host.pfc;
        if wanted == 0 {
            return "the policy has no PFC to take its place: turn it off only if this link may \
                    drop packets"
                .into();
        }
        match self.lossless_priorities() {
            Some(found) if found == wanted => {
                format!("rocemark apply, or: ethtool -A {} autoneg off rx off tx off", self.word())
            }
            Some(_) => "rocemark apply # it turns link pause off only if PFC takes over".into(),
            None => {
                "leave it until PFC is known to be on, which may take a tool of the vendor".into()
            }
        }
    }

    fn ets(&self) -> Finding {
        let priority = self.policy.roce.priority;
        let share = self.link.dcb.as_ref().and_then(|dcb| dcb.ets).map(|ets| {
            let class = usize::from(ets.classes[usize::from(priority)] & 7);
            let share = if ets.algorithms[class] == roce_model::flows::Ets::SHARED {
                format!("{}%", ets.bandwidth[class])
            } else {
                "not limited".into()
            };
            (format!("{share} in traffic class {class}"), !ets.starves(priority))
        });
        let fix = format!(
            "give that class a share: dcb ets set dev {} tc-bw CLASS:PERCENT ...",
            self.word()
        );
        self.compare(
            kinds::ETS,
            &format!("the bandwidth of priority {priority}"),
            "dcbnl",
            Status::Fail,
        )
        .judge(share, "more than 0%")
        .fix(self.with_dcb(fix))
    }

    fn exchange(&self, dcb: &Dcb) -> [Finding; 2] {
        let mode =
            dcb.is_firmware_managed().map(|firmware| if firmware { "firmware" } else { "host" });
        let mode = self
            .compare(kinds::DCBX_MODE, "the owner of the DCB settings", "dcbnl", Status::Warn)
            .equal(mode, "host");
        let faults =
            dcbx_mismatch::faults(dcb.peer_pfc, dcb.peer_ets, &dcb.peer_applications, self.policy);
        let view = if faults.is_empty() {
            dcb.peer_pfc.map(|pfc| (format!("PFC on {}", priority_list(pfc.enabled)), true))
        } else {
            Some((format!("that {}", faults.join("; ")), false))
        };
        let peer = self
            .compare(
                dcbx_mismatch::KIND,
                "what the switch advertises",
                "DCBX, through dcbnl",
                Status::Fail,
            )
            .judge(view, format!("PFC on {}", priority_list(self.policy.host.pfc)));
        [
            mode.fix(format!(
                "let the DCBX of the switch carry the policy, or: dcb dcbx set dev {} host ieee",
                self.word()
            )),
            peer.fix("check the switch itself: rocemark check switch FILE"),
        ]
    }

    fn congestion_control(&self) -> Vec<Finding> {
        let (roce, link) = (&self.policy.roce, self.link);
        if self.port.is_software() {
            return Vec::new();
        }
        let mut findings = Vec::new();
        for (role, what, enabled) in [
            ("np", "sending CNPs", link.dcqcn.map(|dcqcn| dcqcn.notifies)),
            ("rp", "slowing down for CNPs", link.dcqcn.map(|dcqcn| dcqcn.reacts)),
        ] {
            let file = link.dcqcn_file(role, roce.priority);
            let found =
                enabled.map(|enabled| if enabled >> roce.priority & 1 == 0 { "off" } else { "on" });
            let fix = if found.is_some() {
                format!("rocemark apply, or: echo 1 > {}", quoted(&file))
            } else {
                "only NVIDIA's OFED driver shows it; under load, see that `rocemark nic` counts \
                 CNPs"
                    .into()
            };
            findings.push(
                self.compare(
                    kinds::DCQCN,
                    &format!("{what} on priority {}", roce.priority),
                    &file,
                    Status::Fail,
                )
                .equal(found, "on")
                .fix(fix),
            );
        }
        let Some([dscp_file, priority_file]) = &link.cnp_files else {
            let finding = self
                .compare(
                    cnp_class::KIND,
                    "the DSCP of CNPs",
                    "mlx5's ecn/ in sysfs or cc_params in debugfs",
                    Status::Warn,
                )
                .equal(None, roce.cnp_dscp);
            findings.push(finding.fix("run as root with debugfs mounted, or look at a capture"));
            return findings;
        };
        findings.push(
            self.compare(cnp_class::KIND, "the DSCP of CNPs", dscp_file, Status::Warn)
                .equal(link.cnp_dscp, roce.cnp_dscp)
                .fix(format!("rocemark apply, or: echo {} > {}", roce.cnp_dscp, quoted(dscp_file))),
        );
        findings.push(
            self.compare(cnp_class::KIND, "the priority of CNPs", priority_file, Status::Warn)
                .equal(link.cnp_priority, roce.cnp_priority)
                .fix(format!(
                    "rocemark apply, or: echo {} > {}",
                    roce.cnp_priority,
                    quoted(priority_file)
                )),
        );
        findings
    }
}
