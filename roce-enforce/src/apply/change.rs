//! Compares one setting with the value that it should have, and writes that.

use std::io::{self, ErrorKind};

use roce_linux::host::interface::Interface;
use serde::Serialize;

use super::{HostAccess, Setting, SettingValue};

/// What became of a setting, or would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeOutcome {
    /// It has the wanted value already.
    #[default]
    Unchanged,
    /// It differs, and has not been written.
    WouldChange,
    /// It was written, and reads back as wanted.
    Changed,
    /// The device or kernel has no such setting.
    Lacking,
    /// It could not be read or written, or was not tried after another failure.
    Refused,
    /// Its port is in use, and only idle ones were to be changed.
    Skipped,
}

/// What `apply` prints about a setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename = "change")]
pub struct SettingChange {
    /// See [`Setting::name`].
    pub setting: String,
    /// The value that was found. `None` if it could not be read.
    pub from: Option<String>,
    /// The wanted value.
    pub to: String,
    /// Whether it has that value now.
    pub outcome: ChangeOutcome,
    /// Why it is lacking or was refused.
    pub reason: Option<String>,
    /// Whether making it can take the link down.
    pub interrupts_link: bool,
    /// What depends on its port. `None` for an idle port, and where there is nothing to change.
    pub in_use: Option<String>,
}

impl SettingChange {
    /// The setting's name, with whatever there is to say about it.
    pub fn description(&self) -> String {
        let mut remarks = Vec::from_iter(self.reason.clone());
        if self.interrupts_link && self.outcome == ChangeOutcome::WouldChange {
            remarks.push("can take the link down".into());
        }
        if let Some(uses) = &self.in_use
            && (self.interrupts_link || self.outcome == ChangeOutcome::Skipped)
        {
            remarks.push(format!("the port has {uses}"));
        }
        if remarks.is_empty() {
            return self.setting.clone();
        }
        format!("{}: {}", self.setting, remarks.join("; "))
    }
}

pub(super) struct SettingStep {
    pub setting: Setting,
    pub wanted: SettingValue,
    /// As of the last [`Self::compare`], if it could be read.
    pub found: Option<SettingValue>,
    pub change: SettingChange,
    /// The bus address that its interface had when the old value was saved.
    address: Option<String>,
}

impl SettingStep {
    pub fn new(setting: Setting, wanted: SettingValue, address: Option<String>) -> Self {
        let change = SettingChange {
            setting: setting.name(),
            to: wanted.to_string(),
            ..SettingChange::default()
        };
        Self { setting, wanted, found: None, change, address }
    }

    pub fn is_pending(&self) -> bool {
        self.change.outcome == ChangeOutcome::WouldChange
    }

    pub fn would_interrupt(&self) -> bool {
        self.is_pending() && self.change.interrupts_link
    }

    pub fn end(&mut self, outcome: ChangeOutcome, reason: impl Into<String>) {
        self.change.outcome = outcome;
        self.change.reason = Some(reason.into());
    }

    /// Reads the present value.
    pub fn compare(&mut self, machine: &dyn HostAccess) {
        let interface = self.setting.netdev().map(|name| Interface::new(machine.root(), name));
        let is_replaced = self.address.is_some()
            && interface.is_some_and(|interface| interface.address() != self.address);
        let driver = interface.and_then(Interface::driver);
        self.found = None;
        self.change.reason = None;
        self.change.interrupts_link = false;
        if is_replaced {
            return self
                .end(ChangeOutcome::Lacking, "the interface that was changed is gone or renamed");
        }
        match machine.get(&self.setting) {
            Ok(found) if found == self.wanted => {
                self.found = Some(found);
                self.change.outcome = ChangeOutcome::Unchanged;
            }
            Ok(found) => {
                self.found = Some(found);
                self.change.outcome = ChangeOutcome::WouldChange;
                self.change.interrupts_link = self.setting.interrupts_link(driver.as_deref());
            }
            Err(error) => self.end_unread(&error),
        }
    }

    fn end_unread(&mut self, error: &io::Error) {
        if error.raw_os_error() == Some(libc::ENODEV) {
            self.end(ChangeOutcome::Lacking, "the interface is not in this network namespace");
        } else if error.raw_os_error() == Some(libc::EPERM) && self.setting.is_in_debugfs() {
            // Linux 6.12, fs/debugfs/file.c, `debugfs_locked_down`. Lack of rights gives EACCES.
            self.end(
                ChangeOutcome::Lacking,
                "the kernel's lockdown, as under Secure Boot, hides it",
            );
        } else if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) {
            self.end(ChangeOutcome::Refused, format!("cannot read it: {error}"));
        } else if matches!(self.setting, Setting::CmDefault { .. }) {
            self.end(ChangeOutcome::Lacking, "load rdma_cm and mount configfs");
        } else {
            self.end(ChangeOutcome::Lacking, "this kernel or driver does not offer it");
        }
    }

    /// Writes the wanted value, and reads it back.
    pub fn write(&mut self, machine: &dyn HostAccess) {
        let written = machine.set(&self.setting, &self.wanted);
        match written.and_then(|()| machine.get(&self.setting)) {
            Ok(found) if found == self.wanted => self.change.outcome = ChangeOutcome::Changed,
            Ok(found) => self.end(
                ChangeOutcome::Refused,
                format!("it reads back as {found}; firmware or an LLDP agent may own it"),
            ),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.end(ChangeOutcome::Refused, format!("{error}: run as root"));
            }
            Err(error) => self.end(ChangeOutcome::Refused, error.to_string()),
        }
    }
}
