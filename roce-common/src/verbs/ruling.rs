//! What the policy says about a path. The rules and the verdict are the datapath's own.

use core::array::from_fn;

use super::request::Path;
use crate::key::{Addresses, Scope};
use crate::packet::{Class, Packet};
use crate::tenant::TenantRules;
use crate::verdict::{RuleMask, Ruleset, Sender, has_rule};

/// A request tells the peer and the process. All else that rules ask for is settled here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PortRules {
    /// The rules that can match RoCE that leaves by this port.
    pub possible: RuleMask,
    /// Those of them that also ask for what no request tells, such as its VLAN.
    pub doubtful: RuleMask,
    /// One bit for each other DSCP that a queue pair keeps. Packets may have more, as they show no cgroup.
    pub allowed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    /// The DSCP that the path should have, if it has another.
    pub wanted_dscp: Option<u8>,
    /// The byte that the mode asks for.
    pub tos: u8,
    /// The position of the rule that matched.
    pub rule: Option<usize>,
}

/// What a rule that may match asks for, and is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// See [`PortRules::doubtful`].
    Path,
    Tenant,
}

#[inline(always)]
pub fn rule_on(
    rules: &Ruleset,
    port: &PortRules,
    path: &Path,
    sender: &impl Sender,
) -> Result<Ruling, Doubt> {
    let (destination, known) = destination(path.peer_gid);
    let tenant = sender.tenant().copied().unwrap_or(TenantRules::ALL);
    // Each has a part of the port's, which the verifier does not know. So it goes through the rules
    // once, and not for each way in which the tenant was found.
    let masks: [RuleMask; 3] = [
        from_fn(|at| port.possible[at] & tenant.possible[at]),
        from_fn(|at| port.doubtful[at] | tenant.doubtful[at]),
        from_fn(|at| port.doubtful[at] & !tenant.doubtful[at]),
    ];
    let [possible, doubtful, only_by_path] = core::hint::black_box(&masks);
    let (mut position, mut target) = (None, None);
    for (at, rule) in rules.rules.iter().enumerate() {
        if at as u32 >= rules.rule_count.get() {
            break;
        }
        if has_rule(possible, at) && rule.matches_in_part(destination, known, sender) {
            if has_rule(doubtful, at) {
                return Err(if has_rule(only_by_path, at) { Doubt::Path } else { Doubt::Tenant });
            }
            (position, target) = (Some(at), Some(rule.target()));
            break;
        }
    }
    let packet = Packet { class: Class::Roce, tos: path.tos, ..Packet::default() };
    let verdict = rules.judge_connection(port.allowed, &packet, target);
    Ok(Ruling { wanted_dscp: verdict.wanted_dscp(), tos: verdict.tos_for(&packet), rule: position })
}

/// The peer as part of a flow's key, and the mask of that part.
#[inline(always)]
fn destination([high, low]: [u64; 2]) -> ((Addresses, Scope), (Addresses, Scope)) {
    const LAST_FOUR_BYTES: u64 = 0xffff_ffff << 32;
    let version = Scope(Scope::IPV6);
    // An IPv4 peer's GID is ::ffff:a.b.c.d.
    if high == 0 && low as u32 == 0xffff_0000 {
        ((Addresses([low, 0, 0, 0]), Scope(0)), (Addresses([LAST_FOUR_BYTES, 0, 0, 0]), version))
    } else {
        ((Addresses([0, 0, high, low]), version), (Addresses([0, 0, !0, !0]), version))
    }
}
