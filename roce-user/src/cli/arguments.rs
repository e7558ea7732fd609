//! Options that several commands share.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ipnet::IpNet;
use roce_enforce::counter_sets::QpSelection;
use roce_enforce::datapath::{AttachRequest, DEFAULT_PIN_DIR, Hook, MAX_FLOWS, PinDir, TcAttach};
use roce_model::flows::{Filter, Protocol, SortKey};
use roce_model::policy::dscp::parse_integer;
use roce_model::policy::{Mode, Policy, Tos};
use strum::{EnumMessage, VariantArray};

use super::Common;
use super::confirm::confirm;
use crate::output::{Selection, stderr};
use crate::sources::nic::{NicScope, RecordSource, Sampler};

pub const EPISODE_HOLD: &str = "10s";

#[derive(Args)]
pub struct Attaching {
    /// An interface, or a pattern such as 'ens*'; may be repeated
    #[arg(short, long = "interface", value_name = "IFACE", num_args = 1.., value_delimiter = ',')]
    pub interfaces: Vec<String>,
    /// Record each RDMA queue pair as it connects, and correct its class as the mode says
    #[arg(long, value_enum, value_name = "HOW", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "enforce", ignore_case = true)]
    pub rdma: Option<Rdma>,
    /// What to do with packets that differ from the policy [default: the policy's, or observe]
    #[arg(long, value_parser = choice::<Mode>(), ignore_case = true)]
    pub mode: Option<Mode>,
    /// Where ingress is handled [default: tc]
    #[arg(long, value_parser = choice::<Hook>(), ignore_case = true)]
    pub hook: Option<Hook>,
    /// Room in the flow table [default: 65536]
    #[arg(long, value_name = "N", value_parser = flow_count())]
    pub max_flows: Option<u32>,
    /// How long a flow may stand still before its slot is freed [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub idle_timeout: Option<Duration>,
    /// How to attach to tc
    #[arg(long, value_parser = choice::<TcAttach>(), default_value = "auto", value_name = "HOW")]
    tc_attach: TcAttach,
    /// Allow a policy that can cut off SSH; without this it takes a yes on a terminal
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Rdma {
    /// Follow the mode; this is what --rdma alone does
    Enforce,
    /// Change no queue pair, whatever the mode
    Observe,
}

impl Attaching {
    /// Refuses a request that can lock the operator out, unless they agree.
    pub fn guard(&self, request: &AttachRequest) -> Result<()> {
        let Some(warning) = request.lockout() else { return Ok(()) };
        log::warn!("{warning}");
        stderr::drain();
        confirm("Drop that traffic?", self.yes || request.revert_after.is_some())
    }

    pub fn request(
        &self,
        common: &Common,
        policy: &Policy,
        excluding: &Excluding,
    ) -> Result<AttachRequest> {
        Ok(AttachRequest {
            patterns: self.interfaces.clone(),
            rdma: self.rdma.map(|_| excluding.exclude.clone()),
            rdma_only_observes: self.rdma == Some(Rdma::Observe),
            keeps_policy: common.policy.is_none(),
            mode: self.mode,
            hook: self.hook,
            max_flows: self.max_flows,
            idle_timeout: self.idle_timeout,
            tc_attach: self.tc_attach,
            may_lock_out: self.yes,
            root: common.root.clone(),
            ..AttachRequest::new(&[], policy.clone(), policy.mode)
        })
    }
}

#[derive(Args)]
pub struct Pinned {
    /// Where the attached state lives, on a BPF file system
    #[arg(long, value_name = "DIR", default_value = DEFAULT_PIN_DIR)]
    pin_dir: PathBuf,
}

impl Pinned {
    pub fn is_given(&self) -> bool {
        self.pin_dir != Path::new(DEFAULT_PIN_DIR)
    }

    pub fn pins(&self) -> PinDir {
        PinDir::new(&self.pin_dir)
    }

    /// The same, for a command whose fixes must name the directory too.
    pub fn pins_for(&self, common: &Common) -> PinDir {
        if self.is_given() {
            common.repeated.borrow_mut().set_pin_dir(&self.pin_dir);
        }
        self.pins()
    }

    /// The one that the verbs kprobe enforces, unless another is named.
    pub fn policy_of_queue_pairs(&self, common: &Common) -> Result<Policy> {
        let policy = match self.pins_for(common).settings() {
            Ok(Some(pinned)) if common.policy.is_none() && pinned.rdma.is_some() => {
                pinned.policy()?
            }
            _ => common.load_policy()?,
        };
        common.announce(&policy);
        Ok(policy)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Choosing flows")]
pub struct Choosing {
    /// Only flows from or to this address or prefix; may be repeated
    #[arg(long = "address", visible_alias = "host", value_name = "ADDR", value_parser = prefix)]
    addresses: Vec<IpNet>,
    /// Only flows with this queue pair at either end, as 17 or 0x11; may be repeated
    #[arg(long = "qp", value_name = "QP", value_parser = queue_pair)]
    queue_pairs: Vec<u32>,
    /// Only flows of this protocol
    #[arg(long, value_parser = choice::<Protocol>(), ignore_case = true)]
    protocol: Option<Protocol>,
    /// Only flows that are congested, lossy or mismarked
    #[arg(long)]
    problems: bool,
    /// The order
    #[arg(long, value_parser = choice::<SortKey>(), default_value = "trouble")]
    #[arg(ignore_case = true, value_name = "KEY")]
    sort: SortKey,
    /// At most this many at a time; 0 is all [default: 20 in a table, otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Choosing {
    pub fn selection(&self) -> Selection {
        let filter = Filter {
            addresses: self.addresses.clone(),
            queue_pairs: self.queue_pairs.clone(),
            protocol: self.protocol,
            only_problems: self.problems,
        };
        Selection { filter, sort: self.sort, limit: self.limit }
    }
}

#[derive(Args)]
pub struct Excluding {
    /// Leave these RDMA devices unread and unchanged, by name or pattern; may be repeated
    #[arg(long, value_name = "DEVICE", value_delimiter = ',')]
    exclude: Vec<String>,
}

impl Excluding {
    pub fn is_given(&self) -> bool {
        !self.exclude.is_empty()
    }

    pub fn patterns(&self, policy: &Policy) -> Vec<String> {
        [&self.exclude[..], &policy.host.exclude].concat()
    }

    /// Has the `apply` in printed fixes leave the same devices alone.
    pub fn repeat_in_fixes(&self, common: &Common) {
        common.repeated.borrow_mut().set_excluded(&self.exclude);
    }
}

#[derive(Args)]
#[command(next_help_heading = "Queue pairs")]
pub struct QueuePairs {
    /// Put no kprobe on QP modification; only what --rdma has recorded is then known
    #[arg(long)]
    no_kprobe: bool,
    /// Count CE and CNPs by queue pair: for up to N, or with auto for the busiest of each port while
    /// that is marked. This changes an mlx5 NIC's set-up until exit
    #[arg(long, value_name = "auto|N", value_parser = counted_queue_pairs)]
    qp_counters: Option<QpSelection>,
    /// Count them for this process's queue pairs only [default N: 256]
    #[arg(long, value_name = "PID")]
    qp_counters_pid: Option<u32>,
}

fn counted_queue_pairs(text: &str) -> Result<QpSelection, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(QpSelection::AUTO);
    }
    let most = text.parse().ok().filter(|most| (1..=4096).contains(most));
    Ok(QpSelection { most: Some(most.ok_or("give auto, or a number from 1 to 4096")?), pid: None })
}

impl QueuePairs {
    pub fn counters(&self) -> Option<QpSelection> {
        let of_process = self.qp_counters_pid.map(|_| QpSelection { most: Some(256), pid: None });
        Some(QpSelection { pid: self.qp_counters_pid, ..self.qp_counters.or(of_process)? })
    }

    /// With `follows`, it also learns about queue pairs as they are connected.
    pub fn sampler(
        &self,
        common: &Common,
        scope: NicScope,
        record: RecordSource,
        follows: bool,
    ) -> Result<Sampler> {
        let scope =
            NicScope { queue_pairs: true, qp_counters: self.counters(), ..scope.with_journals() };
        let mut sampler = Sampler::new(common.root()?, scope).with_record(record);
        if follows
            && !self.no_kprobe
            && sampler.has_devices()
            && let Err(error) = sampler.attach_probe()
        {
            log::warn!("going on without the QP kprobe, so classes stay unknown: {error:#}");
        }
        Ok(sampler)
    }
}

/// Parses an enum of a crate that knows nothing of clap. Its comments are the help.
pub fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + EnumMessage + Into<&'static str> + Copy + Send + Sync,
{
    let possible = T::VARIANTS.iter().map(|&variant| {
        let value = PossibleValue::new(variant.into());
        match variant.get_documentation() {
            Some(help) => value.help(help),
            None => value,
        }
    });
    PossibleValuesParser::new(possible).try_map(|typed| {
        let is_typed = |variant: &T| typed.eq_ignore_ascii_case((*variant).into());
        T::VARIANTS.iter().copied().find(is_typed).ok_or("not a possible value")
    })
}

pub fn link_speed(text: &str) -> Result<u64, String> {
    let gigabits = text
        .trim_end_matches(['g', 'G'])
        .parse::<f64>()
        .ok()
        .filter(|speed| (0.01..=100_000.0).contains(speed));
    gigabits.map(|speed| (speed * 1e9) as u64).ok_or("give Gb/s, such as 400".into())
}

pub fn flow_count() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_FLOWS))
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let sensible = Duration::from_millis(10)..=Duration::from_secs(10 * 365 * 86_400);
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .filter(|duration| sensible.contains(duration))
        .ok_or("give a time of 10ms or more, such as 500ms, 10s or 5m".into())
}

/// A bare port is on loopback.
pub fn socket_address(text: &str) -> Result<SocketAddr, String> {
    match text.trim_start_matches(':').parse() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .to_socket_addrs()
            .ok()
            .and_then(|mut found| found.next())
            .ok_or("give a port, or an address and port such as 0.0.0.0:9479".into()),
    }
}

/// A byte or a DSCP's name. -1 is unset.
#[derive(Clone, Copy)]
pub struct MaybeTos(pub Option<Tos>);

pub fn tos(text: &str) -> Result<MaybeTos, String> {
    let tos = match parse_integer(text) {
        Some(-1) => return Ok(MaybeTos(None)),
        Some(number) => u8::try_from(number).ok().map(Tos),
        None => roce_model::policy::Dscp::from_name(text).map(|dscp| dscp.with_ect()),
    };
    tos.map(|tos| MaybeTos(Some(tos))).ok_or(
        "a ToS byte is 0 to 255, or -1 for unset; a DSCP's name such as AF31 will do too".into(),
    )
}

fn prefix(text: &str) -> Result<IpNet, String> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "give an address such as 10.0.0.1, or a prefix such as 10.0.0.0/24".into())
}

fn queue_pair(text: &str) -> Result<u32, String> {
    parse_integer(text)
        .filter(|qp| (0..1 << 24).contains(qp))
        .map(|qp| qp as u32)
        .ok_or("a queue pair is a number up to 0xffffff".into())
}
