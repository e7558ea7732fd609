//! The configuration files of NCCL and RCCL (NCCL 2.30, src/misc/param.cc, `setEnvFile`).

use std::rc::Rc;

use anyhow::Result;

use crate::job::{Files, Job, MOST_PLACES, Variable, require_short};

/// They take the same variables, and each reads only files of its own name.
#[derive(Clone, Copy)]
pub enum Collectives {
    Nccl,
    Rccl,
}

/// The files, the strongest first, for a job whose environment is `variable`.
pub fn nccl_files(library: Collectives, variable: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let name = match library {
        Collectives::Nccl => "nccl.conf",
        Collectives::Rccl => "rccl.conf",
    };
    let variable = |name| variable(name).filter(|value| !value.is_empty());
    let in_home = variable("HOME").map(|home| format!("{home}/.{name}"));
    let mut files = Vec::from_iter(variable("NCCL_CONF_FILE").or(in_home));
    files.push(format!("/etc/{name}"));
    files
}

/// By what the process has loaded, or else by the GPUs, or else by the files that there are.
fn library_of(job: &Job, files: &impl Files) -> Collectives {
    let has_file = |library| {
        let variable = |name: &str| Some(job.get(name)?.value.clone());
        nccl_files(library, variable).iter().any(|file| files.exists(file))
    };
    let signs = [
        (job.library("librccl").is_some(), Collectives::Rccl),
        (job.library("libnccl").is_some(), Collectives::Nccl),
        (files.exists("/proc/driver/nvidia"), Collectives::Nccl),
        (files.exists("/dev/kfd"), Collectives::Rccl),
        (has_file(Collectives::Nccl), Collectives::Nccl),
    ];
    signs.into_iter().find(|(holds, _)| *holds).map_or(Collectives::Rccl, |(_, library)| library)
}

pub fn add_files(job: &mut Job, files: &impl Files) -> Result<()> {
    for file in nccl_files(library_of(job, files), |name| Some(job.get(name)?.value.clone())) {
        let text = files.read(&file)?.unwrap_or_default();
        let origin = Rc::from(file.as_str());
        let set = |value: &str| Variable {
            value: value.into(),
            origin: Rc::clone(&origin),
            condition: None,
        };
        for line in text
            .lines()
            .filter(|line| line.contains("NCCL_") && !line.trim_start().starts_with('#'))
        {
            require_short(&file, line)?;
            // Nothing is trimmed, so "export X=1", "X = 1" and a byte order mark make other names.
            let Some((name, value)) = line.split_once('=') else { continue };
            let meant = name.find("NCCL_").map_or(name, |start| name[start..].trim_end());
            if name == meant {
                job.add(name.into(), set(value))?;
            } else if job.ignored.len() < MOST_PLACES {
                job.ignored
                    .insert(meant.into(), set(&line.replace('\u{feff}', "<byte order mark>")));
            }
        }
    }
    Ok(())
}
