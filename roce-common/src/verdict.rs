//! The compiled policy, and what it says about a packet.

use crate::key::{Addresses, Scope};
use crate::packet::{Class, Packet, ecn};
use crate::parse::may_carry_roce;
use crate::shared::{Mappable, Shared32, Shared64};
use crate::tenant::TenantRules;

pub const MAX_RULES: usize = 256;
/// Rules are searched in batches, each a word of a [`RuleMask`]. The verifier checks only one.
const BATCH_RULES: usize = 64;
pub const BATCHES: usize = MAX_RULES / BATCH_RULES;
/// So many rules of a batch are passed over in one step, if none has the packet's addresses.
const GROUP_RULES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    /// Count packets that differ from the policy.
    #[default]
    Observe,
    /// Correct their DSCP.
    Rewrite,
    /// Discard them.
    Drop,
    /// Correct only RoCE that has DSCP 0.
    Fill,
}

/// What to do with the packets of one flow that carry one DSCP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict(pub u32);

impl Verdict {
    pub const PASS: Self = Self(0);
    pub const BITS: u32 = 10;
    const WANTED_DSCP: u32 = 0x3f;
    const MISMARKED: u32 = 1 << 6;
    const SET_DSCP: u32 = 1 << 7;
    const SET_ECT: u32 = 1 << 8;
    const DROP: u32 = 1 << 9;

    /// The DSCP that the packet should have, if it has another.
    #[inline(always)]
    pub fn wanted_dscp(self) -> Option<u8> {
        self.is_mismarked().then_some((self.0 & Self::WANTED_DSCP) as u8)
    }

    #[inline(always)]
    pub fn is_mismarked(self) -> bool {
        self.0 & Self::MISMARKED != 0
    }

    /// It corrects the DSCP, and so drops nothing.
    #[inline(always)]
    pub fn sets_dscp(self) -> bool {
        self.0 & Self::SET_DSCP != 0
    }

    #[inline(always)]
    pub fn drops(self) -> bool {
        self.0 & Self::DROP != 0
    }

    /// The ToS byte that `packet` should leave with.
    #[inline(always)]
    pub fn tos_for(self, packet: &Packet) -> u8 {
        let mut tos = packet.tos;
        if self.0 & Self::SET_DSCP != 0 {
            tos = ((self.0 & Self::WANTED_DSCP) as u8) << 2 | packet.ecn();
        }
        // Fragments that disagree about ECT are discarded on reassembly (RFC 3168, 5.3).
        if self.0 & Self::SET_ECT != 0
            && packet.ecn() == ecn::NOT_ECT
            && !packet.is(Packet::FIRST_FRAGMENT)
        {
            tos |= ecn::ECT0;
        }
        tos
    }
}

/// The marking that a rule asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target(pub u32);

impl Target {
    const HAS_DSCP: u32 = 1 << 6;
    const ECT: u32 = 1 << 7;
    /// The first rule that may match asks for what is not known of the sender. It changes nothing.
    pub const UNIDENTIFIED: Self = Self(1 << 8);

    pub fn new(dscp: Option<u8>, ect: bool) -> Self {
        let dscp = dscp.map_or(0, |dscp| Self::HAS_DSCP | u32::from(dscp));
        Self(dscp | if ect { Self::ECT } else { 0 })
    }

    #[inline(always)]
    fn judge(self, dscp: u8, is_allowed: bool, mode: u32) -> Verdict {
        let wanted = self.0 & Verdict::WANTED_DSCP;
        let mut verdict = 0;
        if self.0 & Self::HAS_DSCP != 0 && wanted != u32::from(dscp) && !is_allowed {
            verdict = Verdict::MISMARKED | wanted;
            if mode == Mode::Rewrite as u32 {
                verdict |= Verdict::SET_DSCP;
            } else if mode == Mode::Drop as u32 {
                verdict |= Verdict::DROP;
            }
        }
        if self.0 & Self::ECT != 0 && mode == Mode::Rewrite as u32 {
            verdict |= Verdict::SET_ECT;
        }
        Verdict(verdict)
    }
}

/// An inclusive range of ports: the first above the distance to the last.
#[derive(Default)]
#[repr(transparent)]
pub struct Ports(Shared32);

impl Ports {
    pub fn set(&self, first: u16, last: u16) {
        self.0.set(u32::from(first) << 16 | u32::from(last - first));
    }

    #[inline(always)]
    fn contain(&self, port: u16) -> bool {
        let range = self.0.get();
        u32::from(port).wrapping_sub(range >> 16) <= range & 0xffff
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Rule {
    /// The key's four address words and its scope must equal these under `masks`.
    values: [Shared64; 5],
    masks: [Shared64; 5],
    /// Zero matches every cgroup.
    pub cgroup_id: Shared64,
    pub cgroup_level: Shared32,
    /// One bit for each [`Class`].
    pub classes: Shared32,
    pub src_ports: Ports,
    pub dst_ports: Ports,
    pub either_port: Ports,
    pub target: Shared32,
}

const _: () = assert!(size_of::<Rule>() == 112, "a rule must have no padding");

impl Rule {
    pub fn set_pattern(&self, value: (Addresses, Scope), mask: (Addresses, Scope)) {
        for (words, (Addresses([a, b, c, d]), scope)) in
            [(&self.values, value), (&self.masks, mask)]
        {
            words.iter().zip([a, b, c, d, scope.0]).for_each(|(word, bits)| word.set(bits));
        }
    }

    #[inline(always)]
    fn differs(&self, at: usize, word: u64) -> u64 {
        (word ^ self.values[at].get()) & self.masks[at].get()
    }

    #[inline(always)]
    fn matches(&self, packet: &Packet, sender: &impl Sender) -> bool {
        let [a, b, c, d] = packet.key.addresses.0;
        let differs = |at, word| self.differs(at, word);
        differs(0, a) == 0
            && differs(1, b) | differs(2, c) | differs(3, d) | differs(4, packet.key.scope.0) == 0
            && self.classes.get() >> packet.class as u8 & 1 != 0
            && self.src_ports.contain(packet.src_port)
            && self.dst_ports.contain(packet.dst_port)
            && (self.either_port.contain(packet.src_port)
                || self.either_port.contain(packet.dst_port))
            && self.admits(sender)
    }

    /// Whether it matches `sender`, and the `known` bits of a key. It looks at nothing else.
    #[inline(always)]
    pub fn matches_in_part(
        &self,
        (Addresses([a, b, c, d]), scope): (Addresses, Scope),
        (Addresses(known), known_scope): (Addresses, Scope),
        sender: &impl Sender,
    ) -> bool {
        let differs = |at, word| self.differs(at, word);
        let difference = differs(0, a) & known[0]
            | differs(1, b) & known[1]
            | differs(2, c) & known[2]
            | differs(3, d) & known[3]
            | differs(4, scope.0) & known_scope.0;
        difference == 0 && self.admits(sender)
    }

    #[inline(always)]
    fn admits(&self, sender: &impl Sender) -> bool {
        self.cgroup_id.get() == 0
            || sender.cgroup_at(self.cgroup_level.get()) == self.cgroup_id.get()
    }

    #[inline(always)]
    pub fn target(&self) -> Target {
        Target(self.target.get())
    }
}

/// What is known about the socket that sent a packet, or the process that connects.
pub trait Sender {
    /// The id of its cgroup's ancestor at `level`, or zero.
    fn cgroup_at(&self, level: u32) -> u64;

    /// `None` where no rule by tenant can match anyway.
    #[inline(always)]
    fn tenant(&self) -> Option<&TenantRules> {
        None
    }
}

/// A packet that was received or captured.
pub struct UnknownSender;

impl Sender for UnknownSender {
    #[inline(always)]
    fn cgroup_at(&self, _level: u32) -> u64 {
        0
    }
}

/// One bit for each rule: set if the rule's `interface` matches.
pub type RuleMask = [u64; MAX_RULES / 64];

#[inline(always)]
pub fn has_rule(mask: &RuleMask, at: usize) -> bool {
    mask[at / 64] >> (at % 64) & 1 != 0
}

#[repr(C)]
pub struct Ruleset {
    /// One bit for each DSCP that RoCE may use.
    pub roce_allowed: Shared64,
    /// A [`Mode`].
    pub mode: Shared32,
    /// The [`Target`] of RoCE that no rule names.
    pub roce: Shared32,
    /// The [`Target`] of other traffic that is found in RoCE's class.
    pub intruders: Shared32,
    pub rule_count: Shared32,
    pub rules: [Rule; MAX_RULES],
}

// SAFETY: `repr(C)`, shared words only, and the size shows that there is no padding.
unsafe impl Mappable for Ruleset {}
const _: () = assert!(size_of::<Ruleset>() == 24 + MAX_RULES * size_of::<Rule>());

impl Default for Ruleset {
    fn default() -> Self {
        Self {
            roce_allowed: Shared64::default(),
            mode: Shared32::default(),
            roce: Shared32::default(),
            intruders: Shared32::default(),
            rule_count: Shared32::default(),
            rules: core::array::from_fn(|_| Rule::default()),
        }
    }
}

impl Ruleset {
    /// The first rule that matches. Its cost grows with the rules, so callers cache the verdict.
    #[inline(always)]
    pub fn first_match(
        &self,
        packet: &Packet,
        on_interface: &RuleMask,
        sender: &impl Sender,
    ) -> Option<Target> {
        let mut batches = (0..BATCHES as u32).take_while(|batch| self.has_batch(*batch));
        batches.find_map(|batch| self.first_in(batch, packet, on_interface, sender))
    }

    #[inline(always)]
    pub fn has_batch(&self, batch: u32) -> bool {
        batch * (BATCH_RULES as u32) < self.rule_count.get()
    }

    /// The first rule of one batch that matches.
    #[inline(always)]
    pub fn first_in(
        &self,
        batch: u32,
        packet: &Packet,
        on_interface: &RuleMask,
        sender: &impl Sender,
    ) -> Option<Target> {
        if !packet.class.has_flow() {
            return None;
        }
        let batch = batch as usize % BATCHES;
        let rules = &self.rules.as_chunks::<BATCH_RULES>().0[batch];
        let unused = ((batch + 1) * BATCH_RULES).saturating_sub(self.rule_count.get() as usize);
        let possible = sender.tenant().map_or(!0, |own| own.possible[batch]);
        let candidates = on_interface[batch] & possible & u64::MAX.checked_shr(unused as u32)?;
        // It holds both IPv4 addresses, and settles most rules.
        let first_word = packet.key.addresses.0[0];
        for (number, group) in rules.as_chunks::<GROUP_RULES>().0.iter().enumerate() {
            let first = number * GROUP_RULES;
            if candidates >> first == 0 {
                break;
            }
            if group.iter().all(|rule| rule.differs(0, first_word) != 0) {
                continue;
            }
            for (at, rule) in group.iter().enumerate() {
                let has_bit = |bits: u64| bits >> (first + at) & 1 != 0;
                if has_bit(candidates) && rule.matches(packet, sender) {
                    let is_doubtful =
                        sender.tenant().is_some_and(|own| has_bit(own.doubtful[batch]));
                    return Some(if is_doubtful { Target::UNIDENTIFIED } else { rule.target() });
                }
            }
        }
        None
    }

    /// The verdict on `packet`, given the result of [`Self::first_match`].
    #[inline(always)]
    pub fn judge(&self, packet: &Packet, rule: Option<Target>) -> Verdict {
        // A change inside a tunnel would break the outer checksum, and switches would not see it.
        let is_tunnelled = packet.key.scope.has(Scope::TUNNELLED);
        let mode = if is_tunnelled { Mode::Observe as u32 } else { self.mode.get() };
        self.judge_in(mode, self.roce_allowed.get(), packet, rule)
    }

    /// The same for a queue pair's packets, with a list of its own in place of `roce_allowed`.
    /// A connection is corrected, and never refused.
    #[inline(always)]
    pub fn judge_connection(&self, allowed: u64, packet: &Packet, rule: Option<Target>) -> Verdict {
        self.judge_in(without_dropping(self.mode.get()), allowed, packet, rule)
    }

    /// Whether this is the class of RoCE that no rule names.
    #[inline(always)]
    pub fn is_main_class(&self, dscp: u8) -> bool {
        u32::from(dscp) == self.roce.get() & Verdict::WANTED_DSCP
    }

    #[inline(always)]
    fn judge_in(&self, mode: u32, allowed: u64, packet: &Packet, rule: Option<Target>) -> Verdict {
        let dscp = packet.dscp();
        // Fill acts as rewrite where nothing differs. Each branch here would multiply the verifier's
        // work, so this is arithmetic.
        let differs = (mode ^ Mode::Fill as u32)
            | (packet.class as u32 ^ Class::Roce as u32)
            | u32::from(dscp);
        let fills = differs.wrapping_sub(1) >> 31;
        let mode = mode.wrapping_sub(fills * (Mode::Fill as u32 - Mode::Rewrite as u32));
        if let Some(target) = rule {
            return target.judge(dscp, false, mode);
        }
        match packet.class {
            Class::Roce => Target(self.roce.get()).judge(dscp, allowed >> dscp & 1 != 0, mode),
            // A tunnel's outer class is that of the RoCE in it, and is what switches go by.
            Class::Other if may_carry_roce(packet) => Verdict::PASS,
            // A later fragment may be RoCE's own.
            Class::Tcp | Class::Other
                if packet.traits & (Packet::IP | Packet::LATER_FRAGMENT) == Packet::IP
                    && self.is_main_class(dscp) =>
            {
                // An intruder may be someone's SSH session: it is moved, never dropped.
                Target(self.intruders.get()).judge(dscp, false, without_dropping(mode))
            }
            _ => Verdict::PASS,
        }
    }
}

/// Without a branch, from a table that has two bits for each mode.
#[inline(always)]
fn without_dropping(mode: u32) -> u32 {
    const MODES: u32 = (Mode::Rewrite as u32) << (2 * Mode::Rewrite as u32)
        | (Mode::Rewrite as u32) << (2 * Mode::Drop as u32)
        | (Mode::Fill as u32) << (2 * Mode::Fill as u32);
    MODES >> (2 * (mode & 3)) & 3
}
