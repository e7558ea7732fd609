//! The row of one rail.

use roce_diagnose::detect::{link_down, slow_link};
use roce_model::host::{Neighbour, Port};
use roce_model::text::{count, some_of};
use roce_model::{Finding, Status};
use serde::Serialize;

use crate::output::table::ColumnKind::{Number, Text};
use crate::output::table::{Column, Row, column};
use crate::output::units::{NOT_APPLICABLE, UNKNOWN};

/// One rail of a node.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "rail")]
pub struct RailRecord {
    device: String,
    port: u32,
    netdev: Option<String>,
    model: Option<String>,
    board_id: Option<String>,
    driver: Option<String>,
    driver_version: Option<String>,
    firmware: Option<String>,
    speed_gbps: Option<f64>,
    /// One for each link that has been heard from.
    neighbours: Vec<Neighbour>,
    /// The kernel's name for it, or "GONE".
    state: Option<String>,
    /// That of the worst finding about it.
    status: Status,
    #[serde(skip)]
    is_slow: bool,
    #[serde(skip)]
    is_software: bool,
}

impl RailRecord {
    const GONE: &str = "GONE";

    pub fn new(port: &Port, findings: &[Finding]) -> Self {
        let name = port.name();
        let is_its = |finding: &&Finding| {
            let subject = finding.subject.split(' ').next().unwrap_or_default();
            subject == name || port.link_names().any(|link| link == subject)
        };
        let own = || findings.iter().filter(is_its);
        let has = |kind| own().any(|it| it.kind == kind && it.status <= Status::Warn);
        Self {
            device: port.device.clone(),
            port: port.port,
            netdev: port.netdev.clone(),
            model: port.model.clone(),
            board_id: port.board_id.clone(),
            driver: port.driver.clone(),
            driver_version: port.driver_version.clone(),
            firmware: port.firmware.clone(),
            speed_gbps: port.hardware_gigabits().map(f64::from),
            neighbours: port.links.iter().filter_map(|link| link.neighbour.clone()).collect(),
            state: port.state.clone(),
            status: own().map(|finding| finding.status).min().unwrap_or_default(),
            is_slow: has(slow_link::KIND) || has(link_down::KIND),
            is_software: port.is_software(),
        }
    }

    /// For a rail that the policy names, and that is not there.
    pub fn gone(name: &str) -> Self {
        let state = Some(Self::GONE.into());
        Self { device: name.into(), state, status: Status::Fail, ..Self::default() }
    }

    /// Such as "8 rails up at 400 Gb/s".
    pub fn summary(rails: &[Self]) -> String {
        let speed = rails.first().and_then(|rail| rail.speed_gbps);
        let speed = speed.filter(|speed| rails.iter().all(|rail| rail.speed_gbps == Some(*speed)));
        let up = rails.iter().filter(|rail| rail.is_up()).count();
        let at = speed.map(|gigabits| format!(" at {gigabits} Gb/s")).unwrap_or_default();
        format!("{} up{at}", count(up, "rail"))
    }

    pub(super) fn is_gone(&self) -> bool {
        self.state.as_deref() == Some(Self::GONE)
    }

    fn is_up(&self) -> bool {
        self.state.as_deref() == Some(Port::ACTIVE)
    }

    /// What a rail cannot have is not unknown.
    fn cell(&self, value: Option<impl ToString>, can_have_it: bool) -> String {
        let can_have_it = can_have_it && !self.is_gone();
        let lacking = if can_have_it { UNKNOWN } else { NOT_APPLICABLE };
        value.map_or(lacking.into(), |value| value.to_string())
    }

    fn condition(&self) -> String {
        match self.state.as_deref() {
            None => UNKNOWN.into(),
            Some(Port::ACTIVE) if self.is_slow => "SLOW".into(),
            Some(Port::ACTIVE) => "up".into(),
            Some(other) => other.into(),
        }
    }
}

impl Row for RailRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("RAIL", Text, 0, |rail| match rail.port {
            0 => rail.device.clone(),
            port => format!("{}/{port}", rail.device),
        }),
        column("INTERFACE", Text, 3, |rail| rail.cell(rail.netdev.as_ref(), true)),
        column("MODEL", Text, 1, |rail| rail.cell(rail.model.as_ref(), true)),
        column("FIRMWARE", Text, 1, |rail| rail.cell(rail.firmware.as_ref(), !rail.is_software)),
        column("SPEED", Number, 0, |rail| {
            let speed = rail.speed_gbps.map(|gigabits| format!("{gigabits}Gb/s"));
            rail.cell(speed, !rail.is_software && (rail.is_up() || rail.state.is_none()))
        }),
        column("NEIGHBOUR", Text, 2, |rail| {
            rail.cell((!rail.neighbours.is_empty()).then(|| some_of(&rail.neighbours, 2)), true)
        }),
        column("STATE", Text, 0, Self::condition),
    ];
}
