use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use roce_common::key::FlowKey;
use roce_enforce::datapath::{DatapathView, Inspection, PinDir};
use roce_linux::clock::now;
use roce_model::Turn;
use roce_model::flows::{QueuePairIndex, SourceKind};
use roce_model::host::PortFilter;

use super::arguments::{Choosing, Pinned};
use super::qps::TO_COUNT_CE;
use super::{Common, Out};
use crate::output::{Format, Selection, ce_notes};
use crate::pipeline::Pipeline;
use crate::sources::bpf::Bpf;
use crate::sources::nic::{Nic, NicRole, NicScope, RecordSource, Sampler};

/// Two looks this far apart give rates, and tell which flows stand still.
pub const PAUSE: Duration = Duration::from_millis(200);

/// Show the flows, queue pairs and findings of what is attached, once
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark flows --problems
  sudo rocemark flows --drain --format csv > flows.csv")]
pub struct Flows {
    /// Free the slots of the flows that were printed and stand still; without it nothing changes
    #[arg(long)]
    drain: bool,
    /// It always shows them once; this is what `nic` and `qps` take for that
    #[arg(long = "once")]
    _once: bool,
    #[command(flatten)]
    pinned: Pinned,
    #[command(flatten)]
    choosing: Choosing,
}

/// Watches `view` under the policy that it enforces, with the RDMA ports behind its interfaces.
pub fn pipeline_of(
    common: &Common,
    view: DatapathView,
    inspection: Inspection,
    role: NicRole,
    adjust: fn(NicScope) -> NicScope,
) -> Result<Pipeline> {
    let policy =
        if common.policy.is_some() { common.load_policy()? } else { view.settings().policy()? };
    common.announce(&policy);
    let scope = NicScope {
        ports: PortFilter {
            only: if view.settings().rdma.is_some() {
                Vec::new()
            } else {
                view.settings().patterns.clone()
            },
            ..PortFilter::of(&policy)
        },
        ..NicScope::with_queue_pairs(&policy)
    };
    let mut pipeline = Pipeline::new(policy);
    let sampler = Sampler::new(common.root()?, adjust(scope)).with_record(record_of(&view));
    pipeline.sources.nic = Some(Nic::watch(sampler, role)?);
    pipeline.sources.bpf =
        Some(Bpf { leads_policy: common.policy.is_none(), ..Bpf::new(view, inspection) });
    Ok(pipeline)
}

/// The record of `view`'s own verbs kprobe, or else of the one in the usual place.
pub fn record_of(view: &DatapathView) -> RecordSource {
    match (view.pins(), view.rdma_maps()) {
        (Some(pins), _) => RecordSource::Pinned(pins.clone()),
        (None, Ok(maps)) => RecordSource::Own(maps.clone()),
        (None, Err(_)) => RecordSource::default(),
    }
}

pub fn open(
    common: &Common,
    pins: PinDir,
    role: NicRole,
    adjust: fn(NicScope) -> NicScope,
) -> Result<Pipeline> {
    let view = DatapathView::open(pins)?;
    let inspection = view.inspect(&common.root)?;
    pipeline_of(common, view, inspection, role, adjust)
}

impl Flows {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let mut pipeline =
            open(common, self.pinned.pins_for(common), NicRole::Once, |scope| scope)?;
        let selection = self.choosing.selection();
        let turn = if self.drain { Turn::Drain } else { Turn::Look };
        pipeline.poll(turn)?;
        std::thread::sleep(PAUSE);
        pipeline.poll(turn)?;
        if self.drain
            && let Some(bpf) = &mut pipeline.sources.bpf
        {
            let ledger = &mut pipeline.ledger;
            if !bpf.view.may_free() {
                log::warn!(
                    "nothing is drained: another rocemark frees the slots, or this lacks CAP_BPF"
                );
            }
            // Only what is printed is freed, and only once it has been.
            let (printed, _) = selection.choose(
                ledger.flows().filter(|flow| flow.origin.source != SourceKind::Nic),
                common.format,
            );
            let printed: HashSet<FlowKey> = printed.iter().map(|flow| flow.key).collect();
            bpf.view.finish_idle(&mut ledger.live, |key| printed.contains(key))?;
        }
        let verdict = pipeline.verdict();
        let is_delivered = common.deliver(|out| {
            show(out, &pipeline, &selection)?;
            out.unpaired(pipeline.ledger.flows())?;
            Ok(out.conclude(&verdict, Some(verdict.totals.expired_packets()))?)
        })?;
        if is_delivered {
            pipeline.release_finished();
        }
        Ok(common.noted(&verdict.findings))
    }
}

/// The queue pairs that stand for flows, and then the flows of packets.
fn show(out: &mut Out, pipeline: &Pipeline, selection: &Selection) -> Result<()> {
    let queue_pairs = pipeline.queue_pair_flows();
    let has_packets = pipeline.counts_packets() || pipeline.packet_flows().next().is_some();
    // A CSV file has records of one kind.
    if out.format != Format::Csv || !has_packets {
        out.queue_pair_flows(&queue_pairs, &pipeline.policy, selection, now())?;
        ce_notes(&queue_pairs, Some(TO_COUNT_CE)).iter().try_for_each(|note| out.say(note))?;
    } else if !queue_pairs.is_empty() {
        out.say("`rocemark qps --once --format csv` has the queue pairs of the NICs.")?;
    }
    if has_packets {
        let owners = QueuePairIndex::new(pipeline.ledger.queue_pairs());
        out.flows_of(&owners, pipeline.packet_flows(), selection, now())?;
    }
    Ok(())
}
