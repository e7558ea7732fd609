//! Findings about the verbs kprobe, and about hardware RoCE that nothing covers.

use roce_audit::host::tos_as_dscp;
use roce_audit::kinds;
use roce_common::verbs::maps::Outcome;
use roce_enforce::datapath::rdma::{NO_MODULE, Power, ProbeState, RdmaStatus, VerbsCounts};
use roce_model::host::{OutOfReach, Port};
use roce_model::policy::Mode;
use roce_model::text::{count, some_of};
use roce_model::{Finding, Fix, Rocemark, Status, fix};

const SUBJECT: &str = "verbs kprobe";

fn attach_again() -> Fix {
    fix![
        "run ",
        Rocemark::Attach.with("--rdma"),
        ", or keep ",
        Rocemark::Run.with("--rdma"),
        " running"
    ]
}

pub fn check(status: &RdmaStatus, counts: &VerbsCounts) -> Vec<Finding> {
    let mut findings = Vec::from_iter(not_attached(status));
    if status.state == ProbeState::Attached {
        findings.extend(cannot_rewrite(status));
        findings.extend(held_back(status));
        findings.extend(misreading_ports(status));
        findings.extend(unknown_devices(status));
        findings.extend(renamed_ports(status));
    }
    findings.extend(left_alone(status, counts));
    findings.extend(unrecorded(counts));
    findings
}

/// For a node on which the probe is not asked for. Soft-RoCE passes the datapath.
pub fn uncovered<'a>(ports: impl Iterator<Item = &'a Port>) -> Option<Finding> {
    let names: Vec<String> = ports.filter(|port| !port.is_software()).map(Port::name).collect();
    if names.is_empty() {
        return None;
    }
    let message = "hardware RoCE is not covered: it is neither counted, rewritten nor dropped";
    let finding = Finding::new(kinds::RDMA_UNCOVERED, Status::Warn, some_of(&names, 4), message)
        .subjects(names)
        .cause("an RDMA NIC builds its packets itself, and they pass neither tc nor XDP")
        .fix("add --rdma, which sets the class of queue pairs as they connect");
    Some(finding)
}

fn not_attached(status: &RdmaStatus) -> Option<Finding> {
    const UNSEEN: &str = "queue pairs that connect are neither recorded nor corrected";
    let detached = |cause| {
        let finding = Finding::new(kinds::HOOK_DETACHED, Status::Fail, SUBJECT, UNSEEN);
        finding.cause(cause)
    };
    match status.state {
        ProbeState::Attached => None,
        // The package asks for the probe on every node, also on those without RDMA.
        ProbeState::NoModule if !status.has_devices => None,
        ProbeState::NoModule => {
            let finding = Finding::new(kinds::RDMA_UNCOVERED, Status::Warn, SUBJECT, NO_MODULE);
            Some(finding.fix(fix![
                "load it with `modprobe ib_uverbs`. ",
                Rocemark::Run.with("--rdma"),
                " then attaches by itself; otherwise run ",
                Rocemark::Attach.with("--rdma")
            ]))
        }
        ProbeState::Outlived => {
            Some(detached("ib_uverbs was loaded later, or was reloaded").fix(attach_again()))
        }
        ProbeState::Detached => Some(detached("someone removed one of its pins").fix(fix![
            "run ",
            Rocemark::Attach.with("--rdma"),
            ", or send SIGHUP to ",
            Rocemark::Run
        ])),
    }
}

fn cannot_rewrite(status: &RdmaStatus) -> Option<Finding> {
    if status.mode == Mode::Observe {
        return None;
    }
    let (cause, remedy) = match status.power {
        Power::Rewrites | Power::RewritesWithoutTenants | Power::RewritesAll => return None,
        Power::Lockdown => (
            "the kernel is in lockdown, as under Secure Boot, and lets no BPF program write to a \
             process",
            Fix::default(),
        ),
        Power::NoCapability => (
            "writing to a process needs CAP_SYS_ADMIN",
            fix![
                "run ",
                Rocemark::Attach.with("--rdma"),
                " as root, or grant that capability. Without it, "
            ],
        ),
        Power::Watches => {
            ("the program that writes is not loaded", "attach again. Meanwhile, ".into())
        }
    };
    let message = "it cannot rewrite, and only observes: queue pairs keep the class they ask for";
    let finding = Finding::new(kinds::CANNOT_REWRITE, Status::Fail, SUBJECT, message);
    Some(finding.cause(cause).fix(fix![
        remedy,
        Rocemark::Apply,
        " sets a device-wide class and RDMA CM's default, and ",
        Rocemark::Exec,
        " a job's own. Slurm's TaskProlog and --nri give each job the variables of its class"
    ]))
}

fn held_back(status: &RdmaStatus) -> Option<Finding> {
    let names = &status.ports;
    if !status.is_held_back || names.is_empty() {
        return None;
    }
    let message = "the mode does not reach queue pairs: they are recorded, and not corrected";
    let finding = Finding::new(kinds::RDMA_UNCOVERED, Status::Warn, some_of(names, 4), message)
        .subjects(names)
        .cause("the verbs kprobe was attached with --rdma=observe")
        .fix(fix![
            "run ",
            Rocemark::Attach.with("--rdma"),
            ". To keep it so, give the service --rdma, or set rdma: true in the chart"
        ]);
    Some(finding)
}

fn misreading_ports(status: &RdmaStatus) -> Option<Finding> {
    let names = &status.misreading_ports;
    if names.is_empty() {
        return None;
    }
    let message = "its queue pairs are recorded, and neither judged nor corrected";
    let finding = Finding::new(kinds::RDMA_UNCOVERED, Status::Warn, some_of(names, 4), message);
    Some(finding.subjects(names).cause(tos_as_dscp::CAUSE).fix(tos_as_dscp::FIX))
}

/// One finding for each reason why the probe has no port for a device.
fn unknown_devices(status: &RdmaStatus) -> Vec<Finding> {
    const CAME: &str = "the device came after the last attach, as when its driver is reloaded or \
                        a pod gives it back";
    const MOVED: &str = "the device was moved into a pod after the last attach";
    let finding = |names: &[String], cause: &str, fix: Fix| {
        let message =
            "hardware RoCE is not covered here: queue pairs are recorded, and not corrected";
        let finding = Finding::new(kinds::RDMA_UNCOVERED, Status::Warn, some_of(names, 4), message);
        (!names.is_empty()).then(|| finding.subjects(names).cause(cause).fix(fix))
    };
    let mut findings = Vec::from_iter(finding(&status.new_devices, CAME, attach_again()));
    findings.extend(finding(&status.moved_devices, MOVED, attach_again()));
    for (why, names) in OutOfReach::group(status.out_of_reach.iter().map(|(it, why)| (it, *why))) {
        findings.extend(finding(&names, why.cause(), why.fix().into()));
    }
    findings
}

fn renamed_ports(status: &RdmaStatus) -> Option<Finding> {
    let names = &status.renamed_ports;
    if names.is_empty() {
        return None;
    }
    let message = "rules by interface may miss or misjudge its queue pairs";
    let finding = Finding::new(kinds::RDMA_UNCOVERED, Status::Warn, some_of(names, 4), message)
        .subjects(names)
        .cause("its interfaces have changed since the last attach")
        .fix(attach_again());
    Some(finding)
}

fn left_alone(status: &RdmaStatus, counts: &VerbsCounts) -> Option<Finding> {
    let reasons = [
        (counts.with(Outcome::Undecided), "may match a rule that asks for a source or a VLAN"),
        (counts.with(Outcome::UnknownPort), "came on a device that was not yet known"),
        (counts.with(Outcome::Failed), "could not be written"),
        (counts.unreadable, "could not be read"),
        (status.skipped_calls, "of any kind came while the CPU was busy with BPF"),
    ];
    let occurred = reasons.iter().filter(|(number, _)| *number > 0);
    let parts: Vec<String> =
        occurred.map(|(number, why)| format!("{} {why}", count(*number, "request"))).collect();
    if parts.is_empty() {
        return None;
    }
    let message = format!("left as they were, since it was attached: {}", parts.join("; "));
    let finding = Finding::new(kinds::LEFT_ALONE, Status::Unknown, SUBJECT, message);
    Some(finding.fix(fix![Rocemark::Qps, " shows the class of each queue pair"]))
}

fn unrecorded(counts: &VerbsCounts) -> Option<Finding> {
    if counts.unfinished == 0 {
        return None;
    }
    let message = format!(
        "the end of {} was missed. They were judged and corrected like the others, but have no \
         record, so `rocemark qps` may not know their class",
        count(counts.unfinished, "request")
    );
    let finding = Finding::new(kinds::UNRECORDED, Status::Unknown, SUBJECT, message);
    Some(
        finding
            .cause("more verbs calls were under way at once than the kernel follows to their end"),
    )
}
