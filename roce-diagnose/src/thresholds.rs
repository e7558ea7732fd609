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
/// Two changes may be one if no more readings lie between them, as a fall takes three to show.
pub const READINGS_TOGETHER: f64 = 3.0;
/// Readings that are further apart may tell of different events.
pub const SAME_EVENT: f64 = 120.0;
/// What lies further from an event has nothing to do with it.
pub const ANOTHER_MATTER: f64 = 3600.0;

// Baselines

/// A level is unusual at so many times that of the port's like, or of its own past.
pub const UNUSUAL: f64 = 3.0;
/// Evidence of fewer seconds shows one burst of a training step, and not its idle time.
pub const BURST: f64 = 0.5;
/// Most of something.
pub const MOSTLY: f64 = 0.75;
/// Ports whose traffic differs by no more than this factor do the same kind of work.
pub const SAME_WORK: f64 = 2.0;
/// The ranks of one job send the same bytes, to within this share.
pub const SAME_BYTES: f64 = 0.1;
/// A direction with less than this share of a port's traffic has only acknowledgements.
pub const MINOR_DIRECTION: f64 = 0.1;

// Throughput

/// A smaller fall is within what whole bursts make of half a minute.
pub const LEAST_FALL: f64 = 0.15;
/// A fall must lie below this share of three quarters of the earlier rates.
pub const WITHIN_JITTER: f64 = 0.9;
/// A job that moves less than this share of its usual traffic has stopped.
pub const STOPPED: f64 = 0.1;
/// Rates that differ by no more than this factor go together.
pub const STEADY: f64 = 1.5;
/// No smaller loss of throughput is called an impact.
pub const LEAST_IMPACT: f64 = 0.03;
/// Nor one of fewer standard errors.
pub const NOISE_MARGIN: f64 = 1.5;
/// So many of a job's steps give its pace.
pub const STEPS_FOR_A_PACE: usize = 3;
/// A fault is there in a reading that has this share of its usual signal.
pub const SIGNAL_SHARE: f64 = 0.15;

// Marks

/// Steady DCQCN marks about half a per cent of the packets. Below this share, a queue hardly marks.
pub const FEW_MARKS: f64 = 0.002;
/// A full link that marks this share is overrun. The worst queue of a sound all-to-all marks up to
/// twice as much, but is not full for seconds on end.
pub const HEAVY_MARKS: f64 = 0.1;
/// A port that receives this share marked is overrun, whatever its load is.
pub const OVERRUN_MARKS: f64 = 0.5;
/// A sender that gets CNPs for this share of its packets is held far below its link's speed.
pub const THROTTLED_CNPS: f64 = 0.05;
/// Times `min_marks`: a queue or a host with so many was congested for a while.
pub const MANY_MARKS: u64 = 10;
/// Times `min_marks`: without the switch's counters, an incast takes so many to be likely.
pub const MARKS_OF_A_LIKELY_INCAST: u64 = 40;
/// Times `congestion_ratio`: and this share of the packets.
pub const SHARE_OF_A_LIKELY_INCAST: f64 = 2.0;
/// A full link beside an idle one collides if it marks this share.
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
/// From this load on, a queue may be where pauses start.
pub const BUSY_LOAD: f64 = 0.4;
/// Below this load, there is too little traffic to divide pauses by.
pub const IDLE_LOAD: f64 = 0.01;
/// A job that sends in bursts leaves a low mean, so from this load on a slow link is possible.
pub const HARDLY_USED_LOAD: f64 = 0.05;
/// From this load on, a slow link surely holds traffic up.
pub const IN_USE_LOAD: f64 = 0.3;
/// A downlink with more load may pass a full queue's backlog on to its own inputs.
pub const FEEDING_LOAD: f64 = 0.1;
/// A link that only feeds a full queue carries at most so many times what that queue sends.
pub const FEEDER_MARGIN: f64 = 1.25;
/// A link with so many times the load of those beside it is fuller than hashing explains.
pub const FULLER: f64 = 1.5;
/// It must be so in so many slices.
pub const LASTING_SLICES: usize = 4;
/// A parallel link with this share of another's load has room.
pub const ROOMY_BESIDE: f64 = 1.0 / FULLER;
/// One that does not mark has room too if its load is lower by this much.
pub const ROOM_WITHOUT_MARKS: f64 = 0.25;
/// Common ECN thresholds start below this.
pub const DEEP_QUEUE_BYTES: u64 = 2_500_000;

// Pauses

/// PFC watchdogs step in after about this long.
pub const STALL: Duration = Duration::from_millis(100);
/// Times `pause_ratio`: a smaller share of the time holds nothing back.
pub const NOTABLE_PAUSES: f64 = 0.2;
/// Times `pause_ratio`: the pause time for each second on the wire that holds traffic back, if it
/// is also unusual. By default that is a link which drains at 85% of its speed.
pub const UNUSUAL_WAIT: f64 = 3.5;
/// The same, however usual it is: by default, a link that drains at two thirds of its speed.
pub const HARMFUL_WAIT: f64 = 10.0;
/// A link between switches is paused for the queues of many ports, and so may wait so many times
/// as long as a host's.
pub const BETWEEN_SWITCHES: f64 = 2.0;
/// It is on the wire for about half of the time in which its hosts are. So where they are out of
/// view, its own time counts so many times.
pub const SHARED_LINK: f64 = 2.0 * BETWEEN_SWITCHES;
/// Without DCQCN, switches may pause so many times as much. No such fabric has been measured.
pub const WITHOUT_DCQCN: f64 = 4.0;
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
/// So many ports of one node with the same fault have a single cause.
pub const PORTS_OF_ONE_FAULT: usize = 4;
/// The bit error rate before correction at which Oracle's check of H100 nodes fails a link.
pub const FAILING_BITS: f64 = 1e-5;
/// From a tenth of that on, a link is wearing out if its rate has risen `FAST_WEAR` times.
pub const WEARING_BITS: f64 = FAILING_BITS / 10.0;
pub const FAST_WEAR: f64 = 100.0;
/// About the most that RS(544,514), the code of 400G Ethernet, can correct.
pub const CORRECTABLE_BITS: f64 = 2e-4;
/// Counters of the same frames differ by this share, as they are not read at one moment.
pub const COUNTER_SKEW: f64 = 0.05;
/// A bond is judged once it has sent this much.
pub const BOND_BYTES: f64 = (100 << 20) as f64;
/// It is lopsided if one member sent this share.
pub const LOPSIDED_BOND: f64 = 0.9;

// Loss

/// A sound network loses up to this share of packets. Ethernet allows a bit error rate of 1e-12,
/// which is 3e-8 of RoCE's largest frames on each link, and a path has several. At this share,
/// going back after each loss costs a few hundredths of a per cent.
pub const SOUND_LOSS: f64 = 1e-6;
/// Where few packets pass between two bursts, so many errors are still sound.
pub const STRAY_ERRORS: f64 = 2.0;
/// Or 120 an hour, which is NVSentinel's limit for symbol errors.
pub const STRAY_ERRORS_A_SECOND: f64 = 120.0 / 3600.0;
/// NVSentinel calls a NIC degraded from so many ACK timeouts a second on.
pub const STRAY_TIMEOUTS: f64 = 1.0;
/// A sender in a lossy class gets at least so many NAKs for each CNP.
pub const NAKS_FOR_A_CNP: u64 = 100;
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
/// The same for all probed pairs together. One direction's word then stands against three others'.
pub const MOST_CHANCE_AMONG_PAIRS: f64 = 0.09;
/// A port is blamed for lost probes only if its peers lose them with at most this share of their
/// other peers. That allows for a second bad port among five.
pub const PEERS_FAIL_AT_MOST: f64 = 0.35;
/// A path's MTU is in doubt only if so many large probes were all lost.
pub const LOST_LARGE_PROBES: u32 = 3;
/// The same as [`MOST_CHANCE`] for a route that steering avoids. It is lower, as each rail of each
/// node judges by itself. One of four uplinks must then have six lost probes to the others' none.
pub const MOST_CHANCE_TO_AVOID: f64 = 0.001;
/// It must also have so many times the others' share of bad probes.
pub const WORSE_TO_AVOID: f64 = 4.0;
/// A NIC sends again all that followed a lost packet. With hundreds under way, a path that loses
/// this share carries next to nothing.
pub const CRIPPLING_LOSS: f64 = 0.02;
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
/// Loss that is not explained yet is probed again, up to so many times in all.
pub const MOST_SESSIONS: usize = 3;
/// So many source ports are no fault, however many queue pairs share them. Steering has about as
/// many for each of a peer's uplinks, and uses them again for further queue pairs.
pub const ENOUGH_PORTS: usize = 16;
