//! The settings that a job's libraries will read: its environment and their configuration files.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::Root;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub value: String,
    /// "the environment", or a file.
    pub origin: String,
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// For each name, every place that sets it. The first one wins.
    variables: BTreeMap<String, Vec<Variable>>,
}

impl Job {
    /// The job that would start from this process's environment.
    pub fn here(root: &Root) -> Self {
        let environment = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self::new(environment, |file| root.text(file))
    }

    pub fn of_process(root: &Root, pid: u32) -> Result<Self> {
        let environment = root.bytes(&format!("/proc/{pid}/environ"));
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
        let own_root = Some(format!("/proc/{pid}/root"))
            .filter(|own_root| root.exists(own_root))
            .unwrap_or_default();
        Ok(Self::new(pairs, |file| root.text(&format!("{own_root}{file}"))))
    }

    pub fn new(
        environment: impl IntoIterator<Item = (String, String)>,
        read: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let mut job = Self::default();
        environment.into_iter().for_each(|(name, value)| job.add(name, value, "the environment"));
        let in_directory = |variable, file: &str| {
            job.get(variable).map(|directory| format!("{}/{file}", directory.value))
        };
        let nccl_user = job
            .get("NCCL_CONF_FILE")
            .map(|file| file.value.clone())
            .or(in_directory("HOME", ".nccl.conf"));
        let ucx = [
            in_directory("PWD", "ucx.conf"),
            in_directory("UCX_CONFIG_DIR", "ucx.conf"),
            in_directory("HOME", "ucx.conf"),
            Some("/etc/ucx/ucx.conf".into()),
        ];
        let nccl = [nccl_user, Some("/etc/nccl.conf".into())].map(|file| ("NCCL_", file));
        for (prefix, file) in nccl.into_iter().chain(ucx.map(|file| ("UCX_", file))) {
            let Some((file, text)) = file.and_then(|file| read(&file).map(|text| (file, text)))
            else {
                continue;
            };
            for (name, value) in text
                .lines()
                .filter_map(|line| line.split_once('='))
                .filter(|(name, _)| name.starts_with(prefix))
            {
                job.add(name.trim().into(), value.trim().into(), &file);
            }
        }
        job
    }

    fn add(&mut self, name: String, value: String, origin: &str) {
        if !value.is_empty() {
            self.variables.entry(name).or_default().push(Variable { value, origin: origin.into() });
        }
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
