//! What each driver calls its counters.

mod bnxt;
mod ionic;
mod irdma;
mod mlx5;
mod rxe;
mod standard;

use crate::Metric;

/// A metric, and the counters whose sum it is. `#` stands for the priority.
pub type Table = &'static [(Metric, &'static [&'static str])];

/// Whose counter it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// The RDMA device.
    Device,
    /// Its interface, through ethtool.
    Netdev,
}

/// Of the entries for one metric, the first that a port has counts.
pub const TABLES: &[(Holder, Table)] = &[
    (Holder::Device, mlx5::DEVICE),
    (Holder::Device, bnxt::DEVICE),
    (Holder::Device, irdma::DEVICE),
    (Holder::Device, ionic::DEVICE),
    (Holder::Device, rxe::DEVICE),
    (Holder::Netdev, mlx5::NETDEV),
    (Holder::Netdev, bnxt::NETDEV),
    (Holder::Netdev, irdma::NETDEV),
    (Holder::Netdev, ionic::NETDEV),
    (Holder::Netdev, standard::NETDEV),
    (Holder::Device, standard::DEVICE),
    (Holder::Device, mlx5::OPTIONAL),
];
