//! What tells one flow from another.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }
}

/// The small parts of a flow's key, packed so that they compare as one word.
///
/// From the top bit down: 25 of VNI, 5 spare, 13 of inner VLAN, 13 of VLAN and 8 of flags. Each
/// number comes with a bit that says whether it is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Scope(pub u64);

impl Scope {
    pub const INGRESS: u64 = 1 << 0;
    pub const EGRESS: u64 = 1 << 1;
    pub const IPV6: u64 = 1 << 2;
    pub const TCP: u64 = 1 << 3;
    /// The interface has no Ethernet header. The fast path assumes one, so with this bit in the
    /// key it can never find a flow of such an interface by accident.
    pub const RAW_IP: u64 = 1 << 4;
    /// Found inside a tunnel, so that the fast path never shares a cached verdict with it.
    pub const TUNNELLED: u64 = 1 << 5;
    pub const VLAN: u64 = Self::TAG << Self::VLAN_AT;
    pub const INNER_VLAN: u64 = Self::TAG << Self::INNER_VLAN_AT;

    const TAG: u64 = 0x1fff;
    const TAG_PRESENT: u64 = 0x1000;
    const VLAN_AT: u32 = 8;
    const INNER_VLAN_AT: u32 = 21;
    const VNI_PRESENT: u64 = 1 << 39;
    const VNI_AT: u32 = 40;

    #[inline(always)]
    pub fn of(direction: Option<Direction>) -> Self {
        Self(match direction {
            None => 0,
            Some(Direction::Ingress) => Self::INGRESS,
            Some(Direction::Egress) => Self::EGRESS,
        })
    }

    #[inline(always)]
    pub fn has(self, bits: u64) -> bool {
        self.0 & bits != 0
    }

    /// With this tag as the only one. The priority bits are no part of a flow's identity.
    #[inline(always)]
    pub fn with_vlan(self, tci: u16) -> Self {
        Self(self.0 & !(Self::VLAN | Self::INNER_VLAN) | Self::tag(tci) << Self::VLAN_AT)
    }

    #[inline(always)]
    pub fn with_inner_vlan(self, tci: u16) -> Self {
        Self(self.0 | Self::tag(tci) << Self::INNER_VLAN_AT)
    }

    #[inline(always)]
    pub fn with_vni(self, vni: u32) -> Self {
        Self(self.0 & (Self::VNI_PRESENT - 1) | Self::VNI_PRESENT | u64::from(vni) << Self::VNI_AT)
    }

    pub fn direction(self) -> Option<Direction> {
        match self.0 & (Self::INGRESS | Self::EGRESS) {
            Self::INGRESS => Some(Direction::Ingress),
            Self::EGRESS => Some(Direction::Egress),
            _ => None,
        }
    }

    pub fn vlan(self) -> Option<u16> {
        Self::id(self.0 >> Self::VLAN_AT)
    }

    pub fn inner_vlan(self) -> Option<u16> {
        Self::id(self.0 >> Self::INNER_VLAN_AT)
    }

    pub fn vni(self) -> Option<u32> {
        self.has(Self::VNI_PRESENT).then_some((self.0 >> Self::VNI_AT) as u32)
    }

    #[inline(always)]
    fn tag(tci: u16) -> u64 {
        Self::TAG_PRESENT | u64::from(tci & 0xfff)
    }

    fn id(tag: u64) -> Option<u16> {
        (tag & Self::TAG_PRESENT != 0).then_some(tag as u16 & 0xfff)
    }
}

/// Source and destination as they lie in the IP header. IPv4's fill the first word alone, so the
/// fast path loads, hashes and compares one word for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Addresses(pub [u64; 4]);

impl Addresses {
    pub fn v4(src: Ipv4Addr, dst: Ipv4Addr) -> Self {
        let word = |address: Ipv4Addr| u64::from(u32::from_le_bytes(address.octets()));
        Self([word(src) | word(dst) << 32, 0, 0, 0])
    }

    pub fn v6(src: Ipv6Addr, dst: Ipv6Addr) -> Self {
        let (src, dst) = (u128::from_le_bytes(src.octets()), u128::from_le_bytes(dst.octets()));
        Self([src as u64, (src >> 64) as u64, dst as u64, (dst >> 64) as u64])
    }

    /// Source and destination.
    pub fn decode(self, scope: Scope) -> (IpAddr, IpAddr) {
        let [a, b, c, d] = self.0;
        if scope.has(Scope::IPV6) {
            let address = |low, high| (u128::from(high) << 64 | u128::from(low)).to_le_bytes();
            (address(a, b).into(), address(c, d).into())
        } else {
            ((a as u32).to_le_bytes().into(), ((a >> 32) as u32).to_le_bytes().into())
        }
    }
}

/// A RoCE flow is two addresses and a destination QP; a TCP flow is its 4-tuple. Each is kept per
/// interface, direction, VLAN and VNI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct FlowKey {
    pub addresses: Addresses,
    /// The destination QP, or the TCP source port above the destination port.
    pub id: u32,
    pub interface: u32,
    pub scope: Scope,
}

pub const KEY_WORDS: usize = 6;
const _: () = assert!(size_of::<FlowKey>() == KEY_WORDS * 8, "a key must have no padding");

impl FlowKey {
    #[inline(always)]
    pub fn words(&self) -> [u64; KEY_WORDS] {
        let [a, b, c, d] = self.addresses.0;
        [a, b, c, d, u64::from(self.interface) << 32 | u64::from(self.id), self.scope.0]
    }

    pub fn from_words([a, b, c, d, place, scope]: [u64; KEY_WORDS]) -> Self {
        let (interface, id) = ((place >> 32) as u32, place as u32);
        Self { addresses: Addresses([a, b, c, d]), id, interface, scope: Scope(scope) }
    }

    /// Source and destination address.
    pub fn hosts(&self) -> (IpAddr, IpAddr) {
        self.addresses.decode(self.scope)
    }

    #[inline(always)]
    pub fn is_v6(&self) -> bool {
        self.scope.has(Scope::IPV6)
    }

    #[inline(always)]
    pub fn is_tcp(&self) -> bool {
        self.scope.has(Scope::TCP)
    }
}

impl core::hash::Hash for FlowKey {
    #[inline(always)]
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        for word in self.words() {
            state.write_u64(word);
        }
    }
}
