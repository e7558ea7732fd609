//! Whether NCCL will use RoCE v2 at all (NCCL 2.30, src/plugin/net.cc and src/transport/net_ib).

use roce_model::job::Job;
use roce_model::job::numbers::strtoll;
use roce_model::{Finding, Rocemark, Status, fix};

use crate::kinds;

const OVER_TCP: &str = "makes it use TCP, which its class does not reach";

fn finding(job: &Job, variable: &str, status: Status, effect: &str) -> Option<Finding> {
    let set = job.get(variable)?;
    let message = format!("{variable}={} ({}) {effect}", set.value, set.origin);
    let finding = Finding::new(kinds::NCCL_TRANSPORT, status, "NCCL", message);
    Some(
        finding
            .values(Some(&set.value), &set.origin, "unset")
            .fix(format!("correct or unset {variable}")),
    )
}

fn number(job: &Job, variable: &str) -> Option<i64> {
    strtoll(&job.get(variable)?.value, 0)
}

/// Why NCCL's verbs settings have no effect, if so.
pub fn without_verbs(job: &Job) -> Option<Finding> {
    let network = job.get("NCCL_NET").map(|set| set.value.to_lowercase());
    match network.as_deref() {
        Some("socket") => finding(job, "NCCL_NET", Status::Warn, OVER_TCP),
        // NVIDIA's plugin calls itself IBext.
        Some(name) if name != "ib" && !name.starts_with("ibext") => {
            finding(job, "NCCL_NET", Status::Unknown, "names a plugin whose class is not known")
        }
        _ if number(job, "NCCL_IB_DISABLE").is_some_and(|disable| disable != 0) => {
            finding(job, "NCCL_IB_DISABLE", Status::Warn, OVER_TCP)
        }
        Some(_) => None,
        None => over_libfabric(job),
    }
}

/// aws-ofi-nccl 2daf7d3 never reads NCCL_IB_TC. Its files are libnccl-net-ofi.so, librccl-net-ofi.so
/// and libnccl-net-aws-ofi.so (src/Makefile.am), or have the default name in a place of its own.
fn over_libfabric(job: &Job) -> Option<Finding> {
    const EFFECT: &str = "is libfabric's plugin, which ignores NCCL_IB_TC";
    let is_its =
        |text: &str| text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == "ofi");
    let named = job.get("NCCL_NET_PLUGIN").map(|set| set.value.as_str());
    let loaded = job.library("libnccl-net").or(job.library("librccl-net"));
    let finding = match (named, loaded) {
        (_, Some(path)) if is_its(path) => {
            Finding::new(kinds::NCCL_TRANSPORT, Status::Unknown, "NCCL", format!("{path} {EFFECT}"))
        }
        (Some(name), None) if is_its(name) => {
            finding(job, "NCCL_NET_PLUGIN", Status::Unknown, EFFECT)?
        }
        _ => return None,
    };
    Some(finding.fix(fix![
        "start the job with ",
        Rocemark::Exec.with("-- CMD"),
        ", and see its class with ",
        Rocemark::Qps
    ]))
}

pub fn version(job: &Job) -> Option<Finding> {
    let variable = "NCCL_IB_ROCE_VERSION_NUM";
    if number(job, variable) != Some(1) {
        return None;
    }
    finding(job, variable, Status::Fail, "asks for RoCEv1, which has no DSCP or ECN")
}
