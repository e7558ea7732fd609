//! ucx.conf (UCX 1.22, src/ucs/config/parser.c, `ucs_config_parse_config_files`, and ini.c).

use std::rc::Rc;

use anyhow::Result;

use crate::job::{Files, Job, Variable, require_short};
use crate::policy::matches_any;

/// Whether the section that is being read is for this machine.
#[derive(Clone, Default)]
enum IniSection {
    #[default]
    Holds,
    HoldsIf(Rc<str>),
    Skipped,
}

/// What a section can ask of the machine, in lower case.
struct ThisMachine {
    vendor: Option<&'static str>,
    product: Option<String>,
}

pub fn add_files(job: &mut Job, files: &impl Files) -> Result<()> {
    let of = |name| Some(job.get(name)?.value.clone());
    let beside_library = job.library("libucs.").and_then(|path| path.rsplit_once('/'));
    let directories = [
        of("PWD"),
        of("UCX_CONFIG_DIR"),
        of("HOME"),
        beside_library.map(|(directory, _)| format!("{directory}/../etc/ucx")),
        Some("/etc/ucx".into()),
    ];
    for directory in directories.into_iter().flatten() {
        let file = format!("{directory}/ucx.conf");
        let Some(text) = files.read(&file)? else { continue };
        // Within a file the last value wins.
        for (name, variable) in settings(&file, &text, &ThisMachine::of(files))?.into_iter().rev() {
            job.add(name.into(), variable)?;
        }
    }
    Ok(())
}

fn settings<'a>(
    file: &str,
    text: &'a str,
    machine: &ThisMachine,
) -> Result<Vec<(&'a str, Variable)>> {
    let origin = Rc::from(file);
    let mut settings = Vec::new();
    let mut section = IniSection::default();
    let mut last_name = None;
    for whole in text.trim_start_matches('\u{feff}').lines() {
        let line = whole.trim();
        if line.is_empty() || line.starts_with([';', '#']) {
            continue;
        }
        // An indented line is another value for the name above it.
        let continued = if whole.starts_with(char::is_whitespace) { last_name } else { None };
        let (name, value) = match (continued, line.split_once(['=', ':'])) {
            (Some(name), _) => (name, line),
            _ if line.starts_with('[') => {
                section = IniSection::default();
                last_name = None;
                continue;
            }
            (None, Some((name, value))) => (name.trim_end(), without_comment(value)),
            (None, None) => continue,
        };
        last_name = Some(name);
        section = machine.narrow(section, name, value);
        let condition = match &section {
            IniSection::Holds => None,
            IniSection::HoldsIf(condition) => Some(Rc::clone(condition)),
            IniSection::Skipped => continue,
        };
        if name.starts_with("UCX_") {
            require_short(file, line)?;
            settings.push((
                name,
                Variable { value: value.into(), origin: Rc::clone(&origin), condition },
            ));
        }
    }
    Ok(settings)
}

/// Only a semicolon after a space starts a comment within a line.
fn without_comment(value: &str) -> &str {
    let end = value.find(" ;").into_iter().chain(value.find("\t;")).min();
    value[..end.unwrap_or(value.len())].trim()
}

impl ThisMachine {
    /// The vendors' names are those of src/ucs/arch/cpu.c, `ucs_cpu_vendor_name`.
    fn of(files: &impl Files) -> Self {
        let text = |path| files.read(path).ok().flatten();
        let modalias = text("/sys/devices/system/cpu/modalias").unwrap_or_default();
        // Linux 6.12, arch/x86/include/asm/processor.h, `X86_VENDOR_*`.
        let vendors = [("cpu:type:x86,ven0000", "intel"), ("cpu:type:x86,ven0002", "amd")];
        let vendor = vendors.into_iter().find(|(start, _)| modalias.starts_with(start));
        let product = text("/sys/devices/virtual/dmi/id/product_name");
        Self {
            vendor: vendor.map(|(_, name)| name),
            product: product.map(|name| name.trim().to_lowercase()),
        }
    }

    /// `ucs_config_parse_check_filter`.
    fn narrow(&self, section: IniSection, name: &str, pattern: &str) -> IniSection {
        let own = match name {
            "CPU vendor" => self.vendor,
            "Product name" => self.product.as_deref(),
            // UCX has its own names for them.
            "CPU model" => None,
            _ => return section,
        };
        let pattern = &pattern[..pattern.floor_char_boundary(200)];
        match (section, own) {
            (IniSection::Skipped, _) => IniSection::Skipped,
            (section, Some(own)) if matches_any(&[pattern.to_lowercase()], own) => section,
            (_, Some(_)) => IniSection::Skipped,
            (_, None) => IniSection::HoldsIf(format!("the {name} is {pattern}").into()),
        }
    }
}
