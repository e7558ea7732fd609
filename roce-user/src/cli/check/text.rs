//! The checks that take a text which a person has saved or pasted.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use roce_audit::switch::{self, Switch};
use roce_formats::inputs::{self, Input, TextKind};
use roce_formats::pastes;
use roce_model::Finding;
use roce_model::host::pasted::Pasted;
use roce_model::listing::Listing;
use roce_model::policy::Policy;
use roce_model::text::printable_path;

fn read_paste(file: &Path, text: &str) -> Result<Pasted> {
    let name = printable_path(file);
    pastes::settings(&name, text).with_context(|| format!("cannot use {name}"))
}

pub fn hosts(file: &Path, text: &str, policy: &Policy) -> Result<Vec<Finding>> {
    let (pasted, name) = (read_paste(file, text)?, printable_path(file));
    ensure!(
        pasted.switches.is_empty() || !pasted.hosts.is_empty(),
        "{name} has a switch's tables: give it to `rocemark why` or `rocemark check switch FILE`"
    );
    let findings = roce_audit::pasted::check_hosts(&pasted, policy);
    ensure!(
        !findings.is_empty(),
        "{name} shows no setting of a host or a job: give a snapshot, an environment, or the output of \
         show_gids, ibv_devinfo, ibstat, ibstatus, ibdev2netdev, rdma link, lspci -vvv, ulimit -a or \
         mlnx_qos. Logs and counters are for `rocemark why`"
    );
    Ok(findings)
}

/// Of the hosts, jobs and switches that it shows. It may show none.
pub fn pasted(file: &Path, text: &str, policy: &Policy) -> Result<Vec<Finding>> {
    let pasted = read_paste(file, text)?;
    let mut findings = roce_audit::pasted::check_hosts(&pasted, policy);
    if !pasted.switches.is_empty() {
        findings.extend(roce_audit::pasted::check_switches(&pasted, &[], policy));
    }
    Ok(findings)
}

pub fn job(file: &Path, policy: &Policy) -> Result<Vec<Finding>> {
    match inputs::open(file, pastes::MAX_BYTES)? {
        Input::Text(_, text) => hosts(file, &text, policy),
        other => Err(other.refusal(file, "an environment")),
    }
}

/// Its configuration, or else its tables.
pub fn switch(
    file: &Path,
    ports: &[String],
    policy: &Policy,
    listing: Listing,
) -> Result<Vec<Finding>> {
    let (kind, text) = match inputs::open(file, switch::MAX_BYTES)? {
        Input::Text(kind, text) => (kind, text),
        other => return Err(other.refusal(file, "a switch's configuration")),
    };
    let findings = match Switch::parse(&text) {
        Ok(switch) => {
            log::info!("read as {}", switch.dialect());
            switch.check(ports, policy, listing)
        }
        Err(error) if matches!(kind, TextKind::Paste | TextKind::Log) => {
            let pasted = read_paste(file, &text)?;
            let has_tables = !pasted.switches.is_empty();
            has_tables
                .then(|| roce_audit::pasted::check_switches(&pasted, ports, policy))
                .ok_or(error)
        }
        Err(error) => Err(error),
    };
    findings.with_context(|| printable_path(file))
}
