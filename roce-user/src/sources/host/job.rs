//! The settings that a job's libraries will read: its environment and their configuration files.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use roce_model::text::printable;

use crate::sys::Root;

/// Linux starts no program with more than 6 MiB of arguments and environment.
pub(super) const MAX_ENVIRONMENT_BYTES: u64 = 6 << 20;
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
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// For each name, every place that sets it. The first one wins.
    variables: BTreeMap<String, Vec<Variable>>,
}

impl Job {
    /// The job that would start from this process's environment.
    pub fn here(root: &Root) -> Result<Self> {
        let environment = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self::new(environment, |file| root.settings(file))
    }

    /// The job that runs as process `pid`.
    pub fn of_process(root: &Root, pid: u32) -> Result<Self> {
        let environment = root.bytes_up_to(&format!("/proc/{pid}/environ"), MAX_ENVIRONMENT_BYTES);
        let environment = environment.with_context(|| {
            format!(
                "cannot read the environment of pid {pid}: check that it runs, and run as its \
                 owner or root"
            )
        })?;
        let environment = String::from_utf8_lossy(&environment);
        let pairs = environment
            .split('\0')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()));
        // A container has files of its own.
        let own_root = format!("/proc/{pid}/root");
        let own_root = if root.exists(&own_root) { own_root.as_str() } else { "" };
        Self::new(pairs, |file| root.settings(&format!("{own_root}{file}")))
    }

    /// `read` gives the text of a configuration file, if there is one.
    pub fn new(
        environment: impl IntoIterator<Item = (String, String)>,
        read: impl Fn(&str) -> Result<Option<String>>,
    ) -> Result<Self> {
        let mut job = Self::default();
        let origin = Rc::from("the environment");
        for (name, value) in environment {
            job.add(name, value, &origin)?;
        }
        let nccl_files = nccl_files(|name| job.get(name).map(|set| set.value.clone()));
        let ucx_files = job.ucx_files();
        for (prefix, files) in [("NCCL_", nccl_files), ("UCX_", ucx_files)] {
            for file in files {
                if let Some(text) = read(&file)? {
                    job.add_file(&file, text.trim(), prefix)?;
                }
            }
        }
        Ok(job)
    }

    /// The strongest first.
    fn ucx_files(&self) -> Vec<String> {
        let directories = ["PWD", "UCX_CONFIG_DIR", "HOME"].into_iter();
        let directories = directories.filter_map(|name| Some(self.get(name)?.value.as_str()));
        directories.chain(["/etc/ucx"]).map(|directory| format!("{directory}/ucx.conf")).collect()
    }

    fn add_file(&mut self, file: &str, text: &str, prefix: &str) -> Result<()> {
        let origin = Rc::from(file);
        for line in text.lines().filter(|line| line.starts_with(prefix)) {
            ensure!(
                line.len() <= MAX_SETTING_BYTES,
                "{} has a setting longer than the limit of {MAX_SETTING_BYTES} bytes: shorten it",
                printable(file)
            );
            if let Some((name, value)) = line.split_once('=') {
                self.add(name.trim().into(), value.trim().into(), &origin)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: String, value: String, origin: &Rc<str>) -> Result<()> {
        if value.is_empty() {
            return Ok(());
        }
        let places = self.variables.entry(name).or_default();
        if places.len() < MOST_PLACES {
            places.push(Variable { value, origin: origin.clone() });
        }
        ensure!(
            self.variables.len() <= MAX_VARIABLES,
            "with {}, the job has more than the limit of {MAX_VARIABLES} variables: remove some",
            printable(origin)
        );
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.all(name).first()
    }

    pub fn all(&self, name: &str) -> &[Variable] {
        self.variables.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn mentions(&self, prefix: &str) -> bool {
        self.variables.keys().any(|name| name.starts_with(prefix))
    }
}

/// NCCL's configuration files, the strongest first, for a job whose environment is `variable`.
pub fn nccl_files(variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let variable = |name| variable(name).filter(|value| !value.is_empty());
    let in_home = variable("HOME").map(|home| format!("{home}/.nccl.conf"));
    let mut files = Vec::from_iter(variable("NCCL_CONF_FILE").or(in_home));
    files.push("/etc/nccl.conf".into());
    files
}
