//! PFC, and the link pause that it replaces.

use roce_model::host::{Dcb, Stage};
use roce_model::policy::priority_list;
use roce_model::{Finding, Fix, Rocemark, Status, fix};

use super::{LinkCheck, use_own_tool};
use crate::host::apply_or;
use crate::kinds;

impl LinkCheck<'_> {
    fn lossless_priorities(&self) -> Option<u8> {
        // It then reports none, without asking the firmware (Linux 6.12, `bnxt_dcbnl_ieee_getpfc`).
        self.link.dcb.as_ref()?.pfc.filter(|lossless| *lossless != 0 || !self.needs_ets_first())
    }

    pub(super) fn needs_ets_first(&self) -> bool {
        self.driver.order.contains(&Stage::FirstEts)
            && self.link.dcb.as_ref().is_some_and(Dcb::lacks_ets)
    }

    pub(super) fn pfc(&self, wanted: u8) -> Finding {
        let switches: String = (0..8)
            .filter(|priority| wanted >> priority & 1 != 0)
            .map(|priority| format!(" {priority}:on"))
            .collect();
        // Pasted for each member in a row, dcb would take a whole bond down.
        let fix = if self.port.is_bond {
            fix![
                Rocemark::Apply.bare(),
                " # it can take the link down, so it changes one member at a time"
            ]
        } else if self.needs_ets_first() {
            fix![
                Rocemark::Apply.bare(),
                " # this driver refuses PFC until ETS is set, which it does first"
            ]
        } else {
            apply_or(format!("dcb pfc set dev {} prio-pfc all:off{switches}", self.word()))
                .then(" # either can take the link down")
        };
        self.compare(kinds::PFC, "the set of lossless priorities", "dcbnl", Status::Fail)
            .equal(self.lossless_priorities().map(priority_list), priority_list(wanted))
            .fix(self.with_dcb(fix))
    }

    pub(super) fn link_pause(&self) -> Finding {
        let what = "link pause, which stops every priority,";
        let compared = self.compare(kinds::LINK_PAUSE, what, "ethtool", Status::Warn);
        if let Some(tool) = self.driver.own_tool
            && self.link.link_pause != Some(false)
        {
            return compared
                .equal(None, "off")
                .cause("this driver reports PFC and link pause alike")
                .fix(use_own_tool(tool));
        }
        let found = self.link.link_pause.map(|on| if on { "on" } else { "off" });
        compared.equal(found, "off").fix(self.link_pause_fix())
    }

    /// Until PFC has taken over, link pause is all that keeps the link lossless.
    fn link_pause_fix(&self) -> Fix {
        let wanted = self.policy.host.pfc;
        if wanted == 0 {
            return "the policy has no PFC to take its place: turn it off only if this link may \
                    drop packets"
                .into();
        }
        match self.lossless_priorities() {
            Some(found) if found == wanted => {
                apply_or(format!("ethtool -A {} rx off tx off", self.word()))
            }
            Some(_) => {
                fix![Rocemark::Apply.bare(), " # it turns link pause off only if PFC takes over"]
            }
            None => {
                "leave it until PFC is known to be on, which may take a tool of the vendor".into()
            }
        }
    }
}
