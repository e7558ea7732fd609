//! What a finding is about, in a form that programs can use.

use std::net::IpAddr;

use serde::Serialize;

use crate::flows::Flow;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Entity {
    Node {
        node: String,
    },
    /// With no queue pair, TCP or all that one host sends to another.
    Flow {
        src: IpAddr,
        dst: IpAddr,
        dest_qp: Option<u32>,
    },
    /// Anything else, as a table names it.
    Named {
        name: String,
    },
}

impl Entity {
    pub fn node(name: impl ToString) -> Self {
        Self::Node { node: name.to_string() }
    }

    pub fn named(name: impl ToString) -> Self {
        Self::Named { name: name.to_string() }
    }

    pub fn flow(flow: &Flow) -> Self {
        let (src, dst) = flow.hosts();
        Self::Flow { src, dst, dest_qp: flow.dest_qp() }
    }

    pub fn path(src: IpAddr, dst: IpAddr) -> Self {
        Self::Flow { src, dst, dest_qp: None }
    }

    /// The outside text in it, if any.
    pub fn text(&self) -> Option<&String> {
        match self {
            Self::Node { node: text } | Self::Named { name: text } => Some(text),
            Self::Flow { .. } => None,
        }
    }
}
