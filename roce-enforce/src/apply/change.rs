//! One setting's way from the value that it has to the one that it should have.

use std::io::{self, ErrorKind};

use roce_linux::host::interface::Interface;
use serde::Serialize;

use super::{Machine, Setting};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Unchanged,
    WouldChange,
    Changed,
    /// The device or kernel has no such setting.
    Lacking,
    Refused,
    /// Its port is in use, and only idle ones were to be changed.
    Skipped,
}

/// What `apply` prints about a setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "change")]
pub struct Change {
    pub setting: String,
    pub from: Option<String>,
    pub to: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// Whether making it can take the link down.
    pub interrupts_link: bool,
    /// What depends on its port. `None` for an idle port, and where there is nothing to change.
    pub in_use: Option<String>,
}

impl Change {
    /// The setting's name, with whatever there is to say about it.
    pub fn description(&self) -> String {
        let mut remarks = Vec::from_iter(self.reason.clone());
        if self.interrupts_link && self.outcome == Outcome::WouldChange {
            remarks.push("can take the link down".into());
        }
        if let Some(uses) = &self.in_use
            && (self.interrupts_link || self.outcome == Outcome::Skipped)
        {
            remarks.push(format!("the port has {uses}"));
        }
        if remarks.is_empty() {
            return self.setting.clone();
        }
        format!("{}: {}", self.setting, remarks.join("; "))
    }
}

pub(super) struct Step {
    pub setting: Setting,
    pub change: Change,
    /// The bus address that its interface had when the old value was saved.
    address: Option<String>,
}

impl Step {
    pub fn new(setting: Setting, wanted: String, address: Option<String>) -> Self {
        let change = Change { setting: setting.name(), to: wanted, ..Change::default() };
        Self { setting, change, address }
    }

    pub fn is_pending(&self) -> bool {
        self.change.outcome == Outcome::WouldChange
    }

    pub fn would_interrupt(&self) -> bool {
        self.is_pending() && self.change.interrupts_link
    }

    pub fn end(&mut self, outcome: Outcome, reason: impl Into<String>) {
        self.change.outcome = outcome;
        self.change.reason = Some(reason.into());
    }

    /// Reads the present value.
    pub fn compare(&mut self, machine: &dyn Machine) {
        let interface = self.setting.netdev().map(|name| Interface::new(machine.root(), name));
        let is_replaced = self.address.is_some()
            && interface.is_some_and(|interface| interface.address() != self.address);
        let driver = interface.and_then(Interface::driver);
        self.change.from = None;
        self.change.reason = None;
        self.change.interrupts_link = false;
        if is_replaced {
            return self.end(Outcome::Lacking, "the interface that was changed is gone or renamed");
        }
        match machine.get(&self.setting) {
            Ok(found) if found == self.change.to => {
                self.change.from = Some(found);
                self.change.outcome = Outcome::Unchanged;
            }
            Ok(found) => {
                self.change.from = Some(found);
                self.change.outcome = Outcome::WouldChange;
                self.change.interrupts_link = self.setting.interrupts_link(driver.as_deref());
            }
            Err(error) => self.end_unread(&error),
        }
    }

    fn end_unread(&mut self, error: &io::Error) {
        if error.raw_os_error() == Some(libc::ENODEV) {
            self.end(Outcome::Lacking, "the interface is not in this network namespace");
        } else if error.raw_os_error() == Some(libc::EPERM) && self.setting.is_in_debugfs() {
            // Linux 6.12, fs/debugfs/file.c, `debugfs_locked_down`. Lack of rights gives EACCES.
            self.end(Outcome::Lacking, "the kernel's lockdown, as under Secure Boot, hides it");
        } else if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) {
            self.end(Outcome::Refused, format!("cannot read it: {error}"));
        } else if matches!(self.setting, Setting::CmDefault { .. }) {
            self.end(Outcome::Lacking, "load rdma_cm and mount configfs");
        } else {
            self.end(Outcome::Lacking, "this kernel or driver does not offer it");
        }
    }

    /// Writes the wanted value, and reads it back.
    pub fn write(&mut self, machine: &dyn Machine) {
        let written = machine.set(&self.setting, &self.change.to);
        match written.and_then(|()| machine.get(&self.setting)) {
            Ok(found) if found == self.change.to => self.change.outcome = Outcome::Changed,
            Ok(found) => self.end(
                Outcome::Refused,
                format!("it reads back as {found}; firmware or an LLDP agent may own it"),
            ),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.end(Outcome::Refused, format!("{error}: run as root"));
            }
            Err(error) => self.end(Outcome::Refused, error.to_string()),
        }
    }
}
