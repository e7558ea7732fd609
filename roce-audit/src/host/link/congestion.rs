//! DCQCN, and the class of its CNPs.

use roce_diagnose::detect::cnp_class;
use roce_model::host::CongestionControl;
use roce_model::host::wanted::Role;
use roce_model::policy::Dscp;
use roce_model::text::quoted;
use roce_model::{Finding, Fix, Rocemark, Status, fix};

use super::LinkCheck;
use crate::host::apply_or;
use crate::kinds;

impl LinkCheck<'_> {
    pub(super) fn dcqcn(&self, role: Role, priority: u8) -> Finding {
        let (what, enabled) = match role {
            Role::Notification => ("sending CNPs", self.link.dcqcn.map(|dcqcn| dcqcn.notifies)),
            Role::Reaction => ("slowing down for CNPs", self.link.dcqcn.map(|dcqcn| dcqcn.reacts)),
        };
        let mut is_on = enabled.map(|enabled| enabled >> priority & 1 != 0);
        let (origin, unknown) = match self.driver.congestion_control {
            CongestionControl::Mlx5 => {
                (self.link.dcqcn_file(role, priority), "only NVIDIA's OFED driver shows it")
            }
            CongestionControl::Bnxt => (
                self.port.bnxt_cc_directory() + "/ecn_enable",
                "only Broadcom's own driver shows it, in configfs",
            ),
            CongestionControl::Irdma
                if self.port.is_inbox == Some(true) && role == Role::Reaction =>
            {
                is_on = Some(false);
                ("the kernel's own irdma".into(), "")
            }
            _ => ("the driver".into(), "only its vendor's tools show it"),
        };
        let fix = match (is_on, self.driver.congestion_control) {
            (None, _) => fix![unknown, "; under load, see that ", Rocemark::Nic, " counts CNPs"],
            (_, CongestionControl::Irdma) => {
                "it has no switch for that: install Intel's irdma, and turn DCQCN on there".into()
            }
            (_, CongestionControl::Bnxt) => {
                let marking = self.port.bnxt_cc_directory() + "/ecn_marking";
                fix![self.write(&origin, 1), Fix::verbatim(" && "), self.write(&marking, 1)]
            }
            _ => self.write(&origin, 1),
        };
        self.compare(kinds::DCQCN, &format!("{what} on priority {priority}"), &origin, Status::Fail)
            .equal(is_on.map(|is_on| if is_on { "on" } else { "off" }), "on")
            .fix(fix)
    }

    pub(super) fn cnp_dscp(&self, wanted: Dscp) -> Finding {
        let what = "the DSCP of CNPs";
        match &self.link.cnp_files {
            Some([file, _]) => {
                self.cnp_file(what, file, self.link.cnp_dscp.map(Dscp::value), wanted.value())
            }
            None => self
                .compare(
                    cnp_class::KIND,
                    what,
                    "the driver's files in sysfs, debugfs or configfs",
                    Status::Warn,
                )
                .equal(None, wanted)
                .fix("mount debugfs and configfs, or look at a capture"),
        }
    }

    /// `None` where the DSCP has said already that there are no such files.
    pub(super) fn cnp_priority(&self, wanted: u8) -> Option<Finding> {
        let [_, file] = self.link.cnp_files.as_ref()?;
        Some(self.cnp_file("the priority of CNPs", file, self.link.cnp_priority, wanted))
    }

    fn cnp_file(&self, what: &str, file: &str, found: Option<u8>, wanted: u8) -> Finding {
        let finding = self.compare(cnp_class::KIND, what, file, Status::Warn).equal(found, wanted);
        if found.is_none() && file.starts_with("/sys/kernel/debug/") {
            let cause = "under Secure Boot, the kernel's lockdown hides it even from root; and \
                         np_cnp_prio counts only while np_cnp_prio_mode is 0";
            return finding.cause(cause).fix("look at a capture");
        }
        finding.fix(self.write(file, wanted))
    }

    fn write(&self, file: &str, value: u8) -> Fix {
        if self.driver.congestion_control != CongestionControl::Bnxt {
            return apply_or(format!("echo {value} > {}", quoted(file)));
        }
        // Broadcom's driver 233, configfs.c: it reads hexadecimal, and acts only on `apply`.
        Fix::verbatim(format!(
            "mkdir -p {} && echo {value:#x} > {} && echo 1 > {}",
            quoted(&format!("/sys/kernel/config/bnxt_re/{}", self.port.device)),
            quoted(file),
            quoted(&(self.port.bnxt_cc_directory() + "/apply"))
        ))
    }
}
