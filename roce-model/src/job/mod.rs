//! The settings that a job's libraries will read: its environment and their configuration files.

mod nccl_conf;
pub mod numbers;
mod ucx_conf;
mod verbs_stack;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::{Result, ensure};

pub use self::nccl_conf::{Collectives, nccl_files};
use self::numbers::Number;
pub use self::verbs_stack::{LockedMemory, Provider, VerbsStack};
use crate::policy::Tos;
use crate::text::printable;

/// Where NCCL, UCX, NVSHMEM and Mooncake take their ToS byte from. The last is read in Mooncake
/// 0.3.12, mooncake-transfer-engine/src/config.cpp.
pub const CLASS_VARIABLES: [&str; 4] =
    ["NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NVSHMEM_IB_TRAFFIC_CLASS", "MC_IB_TC"];
/// The class of NCCL's clear-to-send messages and ACKs. NCCL lets it follow `NCCL_IB_TC`, but
/// NVIDIA's net plugin defaults to 0 (nccl-rdma-sharp-plugins 2f5ac02, src/ib_plugin.c).
pub const CONTROL_VARIABLE: &str = "NCCL_IB_FIFO_TC";
/// Read by the preloaded library.
pub const TOS_VARIABLE: &str = "ROCEMARK_TOS";
/// The class that Slurm's hook or the NRI plugin has set. A job that another job submits inherits
/// its variables, and those are not its own choice.
pub const GIVEN_VARIABLE: &str = "ROCEMARK_TENANT_TOS";
const ENVIRONMENT: &str = "the environment";
const MAX_VARIABLES: usize = 1 << 17;
const MAX_SETTING_BYTES: usize = 4096;
/// Of the places that set one variable, this many are named. Only the first has any effect.
const MOST_PLACES: usize = 16;

/// One value of a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub value: String,
    /// "the environment", or a file.
    pub origin: Rc<str>,
    /// What it holds only for, if that cannot be told from here.
    pub condition: Option<Rc<str>>,
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// For each name, every place that sets it. The first one wins.
    variables: BTreeMap<String, Vec<Variable>>,
    /// By variable: a line that looks as if it set it, and does not.
    ignored: BTreeMap<String, Variable>,
    /// The files that its process has mapped. Empty before it starts.
    pub mapped: BTreeSet<String>,
    /// RDMA devices that are in sysfs, and whose device node the job does not have.
    pub closed_devices: BTreeSet<String>,
    /// The directory in which its own files start, if they are not ours.
    pub prefix: String,
    /// `None` before it starts.
    pub pid: Option<u32>,
}

/// The files as the job sees them.
pub trait Files {
    /// A configuration file with every byte that its library would see, if there is one.
    fn read(&self, path: &str) -> Result<Option<String>>;

    fn exists(&self, path: &str) -> bool;
}

impl Job {
    /// The job with this environment, once its libraries have read their files.
    pub fn new(
        environment: impl IntoIterator<Item = (String, String)>,
        mapped: BTreeSet<String>,
        files: &impl Files,
    ) -> Result<Self> {
        let mut job = Self { mapped, ..Self::default() };
        let origin = Rc::from(ENVIRONMENT);
        for (name, value) in environment {
            job.add(name, Variable { value, origin: Rc::clone(&origin), condition: None })?;
        }
        nccl_conf::add_files(&mut job, files)?;
        ucx_conf::add_files(&mut job, files)?;
        Ok(job)
    }

    /// One whose files are not in view.
    pub fn of_environment(environment: impl Iterator<Item = (String, String)>) -> Self {
        let set = |value| vec![Variable { value, origin: ENVIRONMENT.into(), condition: None }];
        let variables = environment.map(|(name, value)| (name, set(value))).collect();
        Self { variables, ..Self::default() }
    }

    fn add(&mut self, name: String, variable: Variable) -> Result<()> {
        ensure!(
            self.variables.len() < MAX_VARIABLES,
            "with {}, the job has more than the limit of {MAX_VARIABLES} variables: remove some",
            printable(&variable.origin)
        );
        let places = self.variables.entry(name).or_default();
        if places.len() < MOST_PLACES {
            places.push(variable);
        }
        Ok(())
    }

    /// The value that wins, unless it is empty: that hides the files, and sets nothing.
    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.all(name).first().filter(|set| !set.value.is_empty())
    }

    pub fn all(&self, name: &str) -> &[Variable] {
        self.variables.get(name).map_or(&[], Vec::as_slice)
    }

    /// A line of a file that its library does not take for this variable.
    pub fn ignored(&self, name: &str) -> Option<&Variable> {
        self.ignored.get(name)
    }

    /// The variables that set the class of its data. Some are only for a part of a library, and go
    /// before its general one: those are among them if it sets them.
    pub fn class_variables(&self) -> impl Iterator<Item = String> {
        let is_for_part = |name: &&str| {
            let is_ucxs = name.starts_with("UCX_") && name.ends_with("_TRAFFIC_CLASS");
            (is_ucxs || *name == "NCCL_GIN_IB_TC") && !CLASS_VARIABLES.contains(name)
        };
        let set = self.variables.keys().map(String::as_str).filter(is_for_part);
        CLASS_VARIABLES.into_iter().chain(set).map(String::from)
    }

    /// The byte that this variable asks for, as its library reads it.
    pub fn class_in(&self, name: &str) -> Option<Tos> {
        match numbers::read(name, &self.get(name)?.value) {
            Number::Is(number) => u8::try_from(number).ok().map(Tos),
            Number::Automatic | Number::Invalid => None,
        }
    }

    pub fn mentions(&self, prefix: &str) -> bool {
        self.variables.keys().any(|name| name.starts_with(prefix))
    }

    /// The mapped file whose name starts so.
    pub fn library(&self, start: &str) -> Option<&str> {
        let is_it =
            |path: &&String| path.rsplit('/').next().is_some_and(|name| name.starts_with(start));
        self.mapped.iter().find(is_it).map(String::as_str)
    }
}

fn require_short(file: &str, line: &str) -> Result<()> {
    ensure!(
        line.len() <= MAX_SETTING_BYTES,
        "{} has a setting longer than the limit of {MAX_SETTING_BYTES} bytes: shorten it",
        printable(file)
    );
    Ok(())
}
