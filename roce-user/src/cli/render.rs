use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use roce_audit::manifest::IGNITION_VERSIONS;
use roce_audit::switch::{MAX_BYTES, Switch};
use roce_audit::{render, rules};
use roce_formats::input;
use roce_formats::inputs::Depth;
use roce_model::host::Snapshot;
use roce_model::policy::Policy;
use roce_model::text::printable_path;

use super::{Common, check, snapshot};
use crate::output::Format;

/// Write configuration for the policy to standard output
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rocemark render systemd > /etc/systemd/system/roce-lossless.service
  rocemark render openshift | oc apply -f -
  rocemark render sonic --port Ethernet0,Ethernet8 > qos.json
  rocemark render eos --port Ethernet1/1
  rocemark render policy snapshots/ > policy.toml")]
pub struct Render {
    #[arg(value_enum, ignore_case = true)]
    target: Target,
    /// For policy: snapshots, directories of them, or a switch's configuration, instead of this host
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// For a switch: a port; may be repeated
    #[arg(
        long = "port",
        value_name = "PORT",
        value_delimiter = ',',
        value_parser = port,
        required_if_eq_any(["sonic", "enterprise-sonic", "eos", "nxos", "junos"].map(|name| ("target", name)))
    )]
    ports: Vec<String>,
    /// For a switch, but not os10: start the PFC watchdog on those ports, which drops a queue that is stuck
    #[arg(long)]
    watchdog: bool,
    /// For openshift: the nodes' role, and the name of their pool
    #[arg(long, default_value = "gpu-worker", value_parser = role)]
    role: String,
    /// For openshift
    #[arg(long, value_name = "VERSION", default_value = "3.2.0", value_parser = ignition_version)]
    ignition_version: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// A policy file, from what is in force on this host or in FILEs
    Policy,
    /// MachineConfigs and their pool
    Openshift,
    /// A oneshot unit that sets the host at boot, and again when a device appears
    Systemd,
    /// A dispatcher script that does so whenever a link comes up
    Networkmanager,
    /// A file for /etc/sysctl.d
    Sysctl,
    /// A job's variables
    Env,
    /// Tables for `config load`, which replace the ports' QoS maps
    Sonic,
    /// Dell OS10 commands; not verified on a switch
    Os10,
    /// Commands for Enterprise SONiC's CLI; not verified on a switch
    EnterpriseSonic,
    /// Cumulus NVUE commands; not verified on a switch
    #[value(alias = "cumulus")]
    Nvue,
    /// Arista EOS commands; not verified on a switch
    Eos,
    /// Cisco NX-OS commands; not verified on a switch
    #[value(alias = "nx-os")]
    Nxos,
    /// Junos set commands; not verified on a switch
    Junos,
}

fn port(name: &str) -> Result<String, String> {
    let is_plain =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "/:._- ".contains(c));
    is_plain
        .then(|| name.into())
        .ok_or("a port's name has letters, digits and / : . _ - only".into())
}

fn role(name: &str) -> Result<String, String> {
    let is_label = (1..=40).contains(&name.len())
        && name.trim_matches('-') == name
        && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    is_label
        .then(|| name.into())
        .ok_or("a role has up to 40 lower-case letters, digits and inner hyphens".into())
}

fn ignition_version(given: &str) -> Result<String, String> {
    let known = IGNITION_VERSIONS
        .into_iter()
        .find(|version| *version == given || version.strip_suffix(".0") == Some(given));
    known.map(String::from).ok_or(format!("choose one of {}", IGNITION_VERSIONS.join(", ")))
}

impl Render {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let own = if matches!(self.target, Target::Sonic) { Format::Json } else { Format::Table };
        common.refuse_other_formats(own, "each target of `render` has one format")?;
        let is_policy = matches!(self.target, Target::Policy);
        ensure!(
            is_policy || self.files.is_empty(),
            "only `render policy` reads files: give a policy with --policy"
        );
        let policy = &if is_policy { common.load_policy()? } else { common.policy()? };
        if !matches!(self.target, Target::Policy | Target::Sysctl | Target::Env) {
            rules::warn(policy);
        }
        let switch = &render::SwitchRequest { ports: &self.ports, watchdog: self.watchdog };
        let text = match self.target {
            Target::Policy => self.in_force(common, policy)?.policy()?,
            Target::Openshift => render::openshift(policy, &self.role, &self.ignition_version),
            Target::Systemd => render::systemd(policy),
            Target::Networkmanager => render::network_manager(policy),
            Target::Sysctl => render::sysctl(policy),
            Target::Env => render::environment(policy),
            Target::Sonic => {
                for warning in render::sonic_warnings(policy, &self.ports, self.watchdog) {
                    log::warn!("{warning}");
                }
                render::sonic(policy, &self.ports, self.watchdog)
            }
            Target::Os10 => render::os10(policy, &self.ports),
            Target::EnterpriseSonic => render::enterprise_sonic(policy, switch)?,
            Target::Nvue => render::nvue(policy, switch),
            Target::Eos => render::eos(policy, switch),
            Target::Nxos => render::nxos(policy, switch),
            Target::Junos => render::junos(policy, switch),
        };
        common.print(|out| Ok(out.out.write_all(text.as_bytes())?))?;
        Ok(ExitCode::SUCCESS)
    }

    fn in_force(&self, common: &Common, policy: &Policy) -> Result<render::Votes> {
        let mut votes = render::Votes::default();
        if self.files.is_empty() {
            votes.add_host(&snapshot::take(common, &policy.host.exclude, Duration::ZERO)?, policy);
        }
        for file in check::expand(self.files.clone(), Depth::Shallow)? {
            let name = printable_path(&file);
            let text = input::read(&file, MAX_BYTES)?;
            if text.contains("\"link_layer\"") {
                votes.add_host(&Snapshot::parse(&text, &name)?, policy);
            } else {
                let switch = Switch::parse(&text)
                    .with_context(|| format!("{name} is no snapshot, and no switch's"))?;
                votes.add_switch(&switch, &self.ports).context(name)?;
            }
        }
        Ok(votes)
    }
}
