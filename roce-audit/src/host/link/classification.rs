//! How a link finds the priority of a packet.

use roce_model::host::Dcb;
use roce_model::policy::{Dscp, Trust};
use roce_model::text::quoted;
use roce_model::{Finding, Fix, Rocemark, Status, fix};

use super::LinkCheck;
use crate::host::apply_or;
use crate::kinds;

impl LinkCheck<'_> {
    pub(super) fn trust(&self, wanted: Trust) -> Vec<Finding> {
        let roce = &self.policy.roce;
        let found = self.link.dcb.as_ref().map(Dcb::trust);
        let fix = match wanted {
            Trust::Dscp => self.mapping_fix(roce.dscp, roce.priority),
            Trust::Pcp => apply_or(format!("dcb app flush dev {} dscp-prio", self.word())),
        };
        let trust = self
            .compare(kinds::TRUST, "the trusted header", "dcbnl", Status::Fail)
            .equal(found.map(Trust::name), wanted.name());
        let mut findings = vec![trust.fix(self.with_dcb(fix))];
        if found.unwrap_or(wanted) == Trust::Pcp {
            findings.extend(self.vlans());
        }
        findings
    }

    /// `None` while the link does not trust DSCP.
    pub(super) fn dscp_priority(&self, dscp: Dscp, wanted: u8) -> Option<Finding> {
        let dcb = self.link.dcb.as_ref().filter(|dcb| dcb.trust() == Trust::Dscp)?;
        let is_data = self.policy.lane_of(dscp).is_some();
        let severity = if is_data { Status::Fail } else { Status::Warn };
        // Drivers differ in what they do with a DSCP that has no entry.
        let found = dcb.priorities_of(dscp).into_iter().max();
        let what = format!("the priority of DSCP {dscp}");
        let compared =
            self.compare(kinds::DSCP_PRIORITY, &what, "dcbnl's application table", severity);
        Some(compared.equal(found, wanted).fix(self.mapping_fix(dscp, wanted)))
    }

    fn mapping_fix(&self, dscp: Dscp, priority: u8) -> Fix {
        apply_or(format!("dcb app replace dev {} dscp-prio {dscp}:{priority}", self.word()))
    }

    /// Under PCP trust the priority comes from a VLAN tag, by way of the socket priority.
    fn vlans(&self) -> Vec<Finding> {
        let from = u32::from(self.policy.roce.tos().legacy_priority());
        let wanted = self.policy.roce.priority;
        let Some(vlans) = self.port.vlans.as_ref().filter(|vlans| !vlans.is_empty()) else {
            let found = self
                .port
                .vlans
                .as_ref()
                .map(|_| ("none, so under PCP trust RoCE runs at priority 0", false));
            return vec![
                self.compare(kinds::VLAN_EGRESS, "its VLAN", "/proc/net/vlan/config", Status::Fail)
                    .judge(found, "a tagged link, or DSCP trust")
                    .fix(fix![
                        "trust DSCP (",
                        Rocemark::Apply.bare(),
                        "), or run RoCE on a VLAN with an egress map"
                    ]),
            ];
        };
        let finding = |vlan: &roce_model::host::Vlan| {
            let pcp = vlan
                .egress
                .iter()
                .find(|(priority, _)| *priority == from)
                .map_or(0, |(_, pcp)| *pcp);
            let what = format!("the PCP that {} gives socket priority {from}", vlan.name);
            let origin = format!("/proc/net/vlan/{}", vlan.name);
            self.compare(kinds::VLAN_EGRESS, &what, &origin, Status::Warn)
                .equal(Some(pcp), wanted)
                .fix(Fix::verbatim(format!(
                    "ip link set dev {} type vlan egress-qos-map {from}:{wanted}",
                    quoted(&vlan.name)
                )))
        };
        vlans.iter().map(finding).collect()
    }
}
