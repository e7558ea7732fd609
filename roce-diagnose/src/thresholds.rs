//! Every fixed number that decides a verdict. Those that users can set are the policy's
//! [`Thresholds`](roce_model::policy::Thresholds). Those that find a flow's bursts of marks are needed
//! while packets are counted, and so are in `roce_model::flows::marks`.
//!
//! Where a comment names no source, the number was fitted to the simulated fabrics in `tests/data`
//! or to our Soft-RoCE captures, and has met no real cluster.

use std::time::Duration;

// Time, in seconds

/// Clocks differ by seconds, and so a shorter slice would part a cause from its symptoms.
pub const SHORTEST_SLICE: f64 = 10.0;
/// By so much the clocks of two nodes may differ.
pub const CLOCK_SLACK: f64 = 2.0;
/// Counters whose readings are so many times further apart than others' would blur an event.
pub const COARSER: f64 = 2.0;
/// Two captures of a flow that are no further apart show one stretch of it.
pub const SAME_FLOW: f64 = 5.0;
/// Readings that are further apart may tell of different events.
pub const SAME_EVENT: f64 = 120.0;
/// What lies further from an event has nothing to do with it.
pub const ANOTHER_MATTER: f64 = 3600.0;

// Marks

/// Steady DCQCN marks about half a per cent of the packets. Below this share, a queue hardly marks.
pub const FEW_MARKS: f64 = 0.002;
/// A link that marks this share is full in bursts, whatever its mean load is.
pub const HEAVY_MARKS: f64 = 0.05;
/// Times `min_marks`: a queue or a host with so many was congested for a while.
pub const MANY_MARKS: u64 = 10;
/// Times `min_marks`: a flow with so many is slowed, however small their share is.
pub const MARKS_OF_A_SLOWED_FLOW: u64 = 20;
/// Times `min_marks`: without the switch's counters, an incast takes so many to be likely.
pub const MARKS_OF_A_LIKELY_INCAST: u64 = 40;
/// Times `congestion_ratio`: and this share of the packets.
pub const SHARE_OF_A_LIKELY_INCAST: f64 = 2.0;
/// Times `min_marks`: a link with so many collides, however low its mean load is.
pub const MARKS_BESIDE_AN_IDLE_LINK: u64 = 1000;
/// The share that such a link must mark if it is full.
pub const FEW_MARKS_WHEN_FULL: f64 = FEW_MARKS / 2.0;

// Loads, as shares of a link's speed

/// DCQCN keeps a link that it throttles at about this load or above.
pub const FULL_LOAD: f64 = 0.75;
/// Captured flows fill a link if their mean rates add up to this.
pub const FULL_BY_FLOWS: f64 = 0.7;
/// A link marks only while it is full. Marked flows that carry less than this share of what one
/// flow alone has carried over it were marked somewhere else.
pub const FULL_WHILE_MARKING: f64 = 0.5;
/// Below this load, a queue behind pauses marks only because what was held back comes in bursts.
pub const FULL_IN_BURSTS_LOAD: f64 = 0.2;
/// Passing collisions are worth a word from this load on.
pub const BUSY_LOAD: f64 = 0.4;
/// A receiver that takes this much is not what slows its senders, even if it pauses.
pub const NEARLY_FULL_LOAD: f64 = 0.85;
/// A job that sends in bursts leaves a low mean, so from this load on a slow link is possible.
pub const HARDLY_USED_LOAD: f64 = 0.05;
/// From this load on, a slow link surely holds traffic up.
pub const IN_USE_LOAD: f64 = 0.3;
/// A downlink with more load may pass a full queue's backlog on to its own inputs.
pub const FEEDING_LOAD: f64 = 0.1;
/// A link that only feeds a full queue carries at most so many times what that queue sends.
pub const FEEDER_MARGIN: f64 = 1.25;
/// A parallel link with this share of another's load is idle beside it.
pub const IDLE_BESIDE: f64 = 0.25;
/// With this share it has room.
pub const ROOMY_BESIDE: f64 = 0.5;
/// One that does not mark has room too if its load is lower by this much.
pub const ROOM_WITHOUT_MARKS: f64 = 0.25;
/// Common ECN thresholds start below this.
pub const DEEP_QUEUE_BYTES: u64 = 2_500_000;
/// Where packets are not counted, they are taken to have RoCE's largest MTU.
pub const ASSUMED_PACKET_BYTES: f64 = 4096.0;

// Pauses

/// PFC watchdogs step in after about this long.
pub const STALL: Duration = Duration::from_millis(100);
/// Times `pause_ratio`: from here on, a port that sends in bursts can be held back.
pub const BURSTY_PAUSE_RATIO: f64 = 0.2;
/// It is, if it is paused for this share of the time that it spends sending.
pub const BURSTY_PAUSE_FOR_LOAD: f64 = 0.5;
/// Where buffers are small, pauses that arrive for this share of the time can set many off.
pub const ANY_PAUSE: f64 = 0.0025;
/// A port that is paused for less than this share of the time passes no pauses on.
pub const PASSED_ON_PAUSE: f64 = 0.01;
/// Pauses can grow on their way up, but not by more than this factor.
pub const MOST_PAUSE_GROWTH: f64 = 4.0;
/// A link that is paused for this share of the time makes its flows take a tenth longer.
pub const HARMFUL_SHARE: f64 = 0.1;
/// A stuck queue has less than this load.
pub const STUCK_LOAD: f64 = 0.001;
/// And it is paused for at least this share of the time.
pub const STUCK_PAUSE: f64 = 0.5;
/// A capture's clock is in doubt if more than this share of its pause frames cannot be timed.
pub const UNTIMED_PAUSES: f64 = 0.75;

// Links

/// How many times as many links must be faster. More slow ones are a network of their own, such as
/// that of storage.
pub const FASTER_MAJORITY: usize = 3;
/// A full link is slow if a parallel one has so many times its speed.
pub const FASTER_BESIDE: f64 = 2.0;
/// Plugging a cable in leaves fewer errors than this in a NIC's totals.
pub const ERRORS_IN_A_LIFE: u64 = 100;
/// Booting and setting PFC take a link down fewer times than this.
pub const LINK_DOWNS_IN_A_LIFE: u64 = 10;
/// Fewer damaged frames between two readings make no link surely lossy.
pub const MANY_ERRORS: u64 = 5;
/// Counters of the same frames differ by this share, as they are not read at one moment.
pub const COUNTER_SKEW: f64 = 0.05;
/// A bond is judged once it has sent this much.
pub const BOND_BYTES: f64 = (100 << 20) as f64;
/// It is lopsided if one member sent this share.
pub const LOPSIDED_BOND: f64 = 0.9;

// Loss

/// Adaptive retransmits alone are a finding if there is one in so many packets.
pub const PACKETS_FOR_ONE_EARLY_RESEND: u64 = 1_000_000;
/// A mirror that shows each packet twice makes half of them look resent. This share allows for
/// that.
pub const RESENT_AS_IF_MIRRORED: f64 = 0.4;
/// A peer has stopped if requests went on for so long after its last packet.
pub const UNANSWERED_SECONDS: f64 = 0.01;
/// Random loss seldom takes one packet four times, and a sender tries up to eight times.
pub const MIN_RESENDS: u32 = 3;
/// What comes back this soon after a request may have been on its way already.
pub const UNDER_WAY_NS: u64 = 10_000_000;
/// A smaller share of PSNs can be missing because they were about to be resent when the capture
/// ended.
pub const MISSING_SHARE: f64 = 0.01;
/// Malformed packets are a finding if there is one in so many.
pub const PACKETS_FOR_ONE_MALFORMED: u64 = 100;

// Classes

/// With less traffic, the counters of priorities that are read a moment apart cannot be compared.
pub const PRIORITY_BYTES: u64 = 100_000_000;
/// RDMA is on another priority if the lossless one has less than this share of its bytes, and the
/// other has all the rest.
pub const STRAY_SHARE: f64 = 0.1;
/// Flows of smaller packets on average are only acknowledgements.
pub const DATA_PACKET_BYTES: u64 = 128;

// Flows

/// The peak rate of a shorter flow says little about its links.
pub const PACKETS_FOR_A_PEAK_RATE: u64 = 100;
/// The same for its mean rate.
pub const PACKETS_FOR_A_MEAN_RATE: u64 = 500;
/// This percentile of the flows' peak rates is taken for the hosts' link speed.
pub const LINE_RATE_PERCENTILE: usize = 90;
/// The speeds of Ethernet links (IEEE 802.3).
pub const ETHERNET_GBPS: [f64; 7] = [10.0, 25.0, 40.0, 50.0, 100.0, 200.0, 400.0];
/// A flow that fills a link comes within this share of its speed.
pub const NEAR_A_SPEED: f64 = 0.08;
/// A flow with less than this share of the largest one's packets does not fill a queue.
pub const MINOR_FLOW: f64 = 0.2;
/// This percentile of the flows' usual waits for an ACK is taken for that of the idle fabric.
pub const IDLE_DELAY_PERCENTILE: usize = 25;
/// A flow has queued if an ACK took so many times as long.
pub const QUEUED_DELAY: f64 = 3.0;

// Probes

/// A busy responder may miss a probe or two.
pub const LOST_PROBES_TO_FAIL: u64 = 3;
/// Paths that lose by chance may share a hop by chance. That must be less likely than this.
pub const MOST_CHANCE: f64 = 0.02;
/// A path's MTU is in doubt only if so many large probes were all lost.
pub const LOST_LARGE_PROBES: u32 = 3;
/// A port is to blame if its probes fail with so many of its peers.
pub const FAILING_PEERS_PERCENT: usize = 80;

// Jobs

/// Timeouts that are logged within so many seconds of the first come from the same event.
pub const TIMEOUTS_TOGETHER: f64 = 10.0;
/// A queue pair is seen in ERR within so many seconds of its device's counter growing.
pub const LISTED_WITHIN: f64 = 5.0;
/// A slow receiver with more weight pauses for 90% of the time, which can make its senders time
/// out.
pub const STOPPED_RECEIVER_WEIGHT: f64 = 0.95;
/// In a trace, a rank is late if the others wait for this share of their time.
pub const WAITING_SHARE: f64 = 0.3;
/// And for so many seconds.
pub const LEAST_WAIT: f64 = 0.001;
/// Or for so many, where two hosts' clocks are compared.
pub const LEAST_WAIT_BY_CLOCKS: f64 = 0.1;
/// It must be the late one in so many steps.
pub const LATE_STEPS: usize = 3;
/// And in so many of those in which any rank is.
pub const LATE_STEPS_PERCENT: usize = 75;
/// A collective was slowed if it took so many times as long as its like.
pub const SLOWED_COLLECTIVE: f64 = 1.5;
/// In captures, a host is timed if it sends in so many steps.
pub const CAPTURED_STEPS: usize = 4;
/// And if the steps in which it receives differ in number by no more than this.
pub const UNMATCHED_STEPS_PERCENT: usize = 25;
/// So many hosts must be timed for one to stand out.
pub const TIMED_HOSTS: usize = 3;
/// The late host waits so many times as long as the next.
pub const LATE_HOST_FACTOR: f64 = 2.0;
/// And longer by this share of a step.
pub const LATE_HOST_SHARE: f64 = 0.15;

// Ranking

/// The weight of a link that damages about one frame in ten million. One that is lighter and not
/// sure ranks with congestion.
pub const RARE_LOSS_WEIGHT: f64 = 0.22;
