//! Starts a job in a class of its own.

mod library;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use roce_linux::Root;
use roce_linux::host::job;
use roce_model::job::{CLASS_VARIABLES, CONTROL_VARIABLE, TOS_VARIABLE};
use roce_model::policy::{Dscp, Policy, Tos};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

/// Lists the ToS bytes that the preloaded library leaves alone.
const KEPT_VARIABLE: &str = "ROCEMARK_KEPT_TOS";

/// libfabric's `FI_TC_` classes.
#[derive(Clone, Copy, Debug, VariantArray, EnumMessage, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[expect(missing_docs, reason = "libfabric documents them, and a comment would show in --help")]
pub enum FabricClass {
    BestEffort,
    LowLatency,
    DedicatedAccess,
    BulkData,
    Scavenger,
    NetworkCtrl,
}

/// How a [`FabricClass`] becomes a ToS byte.
#[derive(Clone, Copy, Debug, Default, VariantArray, EnumMessage, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum FabricMap {
    /// RFC 4594's code points, with ECT(0)
    #[default]
    Dscp,
    /// RFC 1349's type-of-service bits
    Legacy,
}

impl FabricClass {
    /// The byte for this class.
    pub fn tos(self, map: FabricMap) -> Tos {
        let (dscp, legacy) = match self {
            Self::BestEffort => (0, 0),
            Self::LowLatency => (18, libc::IPTOS_LOWDELAY),
            Self::DedicatedAccess => (46, libc::IPTOS_RELIABILITY),
            Self::BulkData => (10, libc::IPTOS_THROUGHPUT),
            Self::Scavenger => (8, libc::IPTOS_MINCOST),
            Self::NetworkCtrl => (48, libc::IPTOS_PREC_INTERNETCONTROL),
        };
        match map {
            FabricMap::Dscp => Dscp::from_bits(dscp).with_ect(),
            FabricMap::Legacy => Tos(legacy),
        }
    }
}

/// The classes that a job starts with.
pub struct Classes {
    /// The class of all traffic for which no variable sets another.
    pub job: Tos,
    /// The variables that the user set, and whose classes stay.
    pub kept: BTreeMap<String, Tos>,
    /// The variables whose classes the policy does not allow, and which get `job` instead.
    pub overridden: BTreeMap<String, Tos>,
    variables: Vec<String>,
    sets_control: bool,
}

impl Classes {
    /// `asked` is the command line's class, which beats those of the job's variables and files.
    pub fn new(asked: Option<Tos>, policy: &Policy, root: &Root) -> Self {
        let roce = &policy.roce;
        let mut classes = Self {
            job: asked.unwrap_or(roce.tos()),
            kept: BTreeMap::new(),
            overridden: BTreeMap::new(),
            variables: CLASS_VARIABLES.map(String::from).into(),
            sets_control: false,
        };
        let job = match job::here(root) {
            Ok(job) => job,
            Err(error) => {
                log::warn!("{CONTROL_VARIABLE} is left as it is: {error:#}");
                return classes;
            }
        };
        classes.variables = job.class_variables().collect();
        let heeded = if asked.is_none() { classes.variables.clone() } else { Vec::new() };
        for variable in heeded {
            let Some(tos) = job.class_in(&variable) else { continue };
            if !roce.allows(tos.dscp()) && policy.rule_giving(tos.dscp()).is_none() {
                classes.overridden.insert(variable, tos);
                continue;
            }
            // The first such variable sets the whole job's class.
            // In the policy's own class, it still gets the ECN bit.
            let tos = if tos.dscp() == roce.dscp { roce.tos() } else { tos };
            if classes.kept.is_empty() {
                classes.job = tos;
            }
            classes.kept.insert(variable, tos);
        }
        let control = job.get(CONTROL_VARIABLE).map(|set| &set.value);
        let of_outer_exec = job.get(TOS_VARIABLE).map(|set| &set.value);
        classes.sets_control = control.is_none() || control == of_outer_exec;
        if !classes.sets_control
            && let Some(tos) = job.class_in(CONTROL_VARIABLE)
        {
            // A rule leaves a job no class for its control traffic.
            if roce.is_of_rule && !roce.allows(tos.dscp()) {
                classes.overridden.insert(CONTROL_VARIABLE.into(), tos);
                classes.sets_control = true;
            } else {
                classes.kept.insert(CONTROL_VARIABLE.into(), tos);
            }
        }
        classes
    }

    /// Gives `command` the variables and the preload library that put its RDMA traffic in them.
    pub fn set(&self, command: &mut Command) -> Result<()> {
        let mut preload = OsString::from(library::install()?);
        if let Some(others) = env::var_os("LD_PRELOAD")
            && !others.is_empty()
        {
            preload.push(":");
            preload.push(others);
        }
        command.env("LD_PRELOAD", preload);

        let control = self.sets_control.then(|| CONTROL_VARIABLE.into());
        for variable in self.variables.iter().cloned().chain(control).chain([TOS_VARIABLE.into()]) {
            command.env(&variable, self.kept.get(&variable).unwrap_or(&self.job).to_string());
        }
        // 0 is also what a program asks for that was told nothing.
        let others = self.kept.values().filter(|tos| ![0, self.job.0].contains(&tos.0));
        let others: Vec<String> = others.map(Tos::to_string).collect();
        if others.is_empty() {
            command.env_remove(KEPT_VARIABLE);
        } else {
            command.env(KEPT_VARIABLE, others.join(","));
        }
        Ok(())
    }
}
