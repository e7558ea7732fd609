//! What belongs to a physical link: DCB, pause and DCQCN. Each member of a bond is judged alone.

mod classification;
mod congestion;
mod flow_control;
mod queues;

use roce_diagnose::detect::dcbx_mismatch;
use roce_model::host::wanted::{self, OfLink};
use roce_model::host::{Dcb, Driver, Netdev, Port};
use roce_model::policy::{Policy, priority_list};
use roce_model::text::quoted;
use roce_model::{Finding, Fix, Kind, Rocemark, Status, fix};

use super::Compared;
use super::port::subject;
use crate::kinds;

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
    let driver = Driver::of(port);
    let priorities = policy.data_priorities();
    let mut findings = Vec::new();
    for link in &port.links {
        let subject = if port.is_bond {
            format!("{} (member of {})", link.name, port.device)
        } else {
            link.name.clone()
        };
        let judge = LinkCheck { port, driver, link, subject, policy };
        findings.extend(
            wanted::of_link(driver, link, policy).into_iter().flat_map(|one| judge.judge(one)),
        );
        findings.extend(priorities.iter().map(|priority| judge.ets(*priority)));
        if let Some(dcb) = &link.dcb {
            findings.push(judge.owner(dcb));
            findings.extend(judge.advertised(dcb));
            findings.extend(priorities.iter().filter_map(|at| judge.receive_buffer(dcb, *at)));
            findings.extend(judge.cable_length(dcb));
        }
    }
    findings
}

/// One physical link of a port, while it is being checked.
struct LinkCheck<'a> {
    port: &'a Port,
    driver: &'static Driver,
    link: &'a Netdev,
    subject: String,
    policy: &'a Policy,
}

impl LinkCheck<'_> {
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

    /// `fix`, unless the driver is known to have no dcbnl.
    fn with_dcb(&self, fix: Fix) -> Fix {
        match self.driver.own_tool {
            Some(tool) if self.link.dcb.is_none() => use_own_tool(tool).into(),
            _ => fix,
        }
    }

    fn judge(&self, wanted: OfLink) -> Vec<Finding> {
        match wanted {
            // Any shares will do that leave RoCE some, which `ets` judges.
            OfLink::Shares(_) | OfLink::TrafficClasses(_) => Vec::new(),
            OfLink::Trust(trust) => self.trust(trust),
            OfLink::DscpPriority { dscp, priority } => {
                Vec::from_iter(self.dscp_priority(dscp, priority))
            }
            OfLink::NoLinkPause => vec![self.link_pause()],
            OfLink::Pfc(lossless) => vec![self.pfc(lossless)],
            OfLink::Dcqcn { role, priority } => vec![self.dcqcn(role, priority)],
            OfLink::CnpDscp(dscp) => vec![self.cnp_dscp(dscp)],
            OfLink::CnpPriority(priority) => Vec::from_iter(self.cnp_priority(priority)),
        }
    }

    fn owner(&self, dcb: &Dcb) -> Finding {
        let mode =
            dcb.is_firmware_managed().map(|firmware| if firmware { "firmware" } else { "host" });
        let take_over = match self.driver.host_dcbx {
            Some(how) => how.replace("INTERFACE", &self.word()),
            None => format!("dcb dcbx set dev {} host ieee", self.word()),
        };
        self.compare(kinds::DCBX_MODE, "the owner of the DCB settings", "dcbnl", Status::Warn)
            .equal(mode, "host")
            .fix(fix![
                "let the DCBX of the switch carry the policy, or: ",
                Fix::verbatim(take_over)
            ])
    }

    /// None of mlx5, bnxt_en, ice and ionic passes this on in Linux 6.12, so silence is no finding.
    fn advertised(&self, dcb: &Dcb) -> Option<Finding> {
        let faults =
            dcbx_mismatch::faults(dcb.peer_pfc, dcb.peer_ets, &dcb.peer_applications, self.policy);
        let view = if faults.is_empty() {
            (format!("PFC on {}", priority_list(dcb.peer_pfc?.enabled)), true)
        } else {
            (format!("that {}", faults.join("; ")), false)
        };
        let finding = self
            .compare(
                dcbx_mismatch::KIND,
                "what the switch advertises",
                "DCBX, through dcbnl",
                Status::Fail,
            )
            .judge(Some(view), format!("PFC on {}", priority_list(self.policy.host.pfc)));
        Some(finding.fix(fix!["check the switch itself: ", Rocemark::CheckSwitch.bare()]))
    }
}

fn use_own_tool(tool: &str) -> String {
    format!("use {tool}: through ethtool, PFC would turn into link pause")
}
