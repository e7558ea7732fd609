//! Reads what the verbs kprobe has recorded, whichever process attached it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use roce_common::verbs::maps::{Record, RecordKey, event};
use roce_enforce::datapath::rdma::RdmaMaps;
use roce_enforce::datapath::{DEFAULT_PIN_DIR, LogReader, PinDir};
use roce_linux::clock;
use roce_model::host::Owner;
use roce_model::steering::Table;

#[derive(Clone)]
pub enum RecordSource {
    /// Whatever is pinned there, now or later.
    Pinned(PinDir),
    Own(Arc<RdmaMaps>),
}

impl Default for RecordSource {
    fn default() -> Self {
        Self::Pinned(PinDir::new(DEFAULT_PIN_DIR.as_ref()))
    }
}

pub(super) struct Recorded {
    pub record: Record,
    /// When it connected, in seconds since the epoch.
    pub time: f64,
    pub is_destroyed: bool,
    /// When it was last known to be there, on the monotonic clock.
    pub last_alive: Duration,
    /// Its owner, as it was looked up while the process was alive.
    pub owner: Option<Arc<Owner>>,
}

pub(super) struct RecordReader {
    source: RecordSource,
    open: Option<OpenRecord>,
    pub known: HashMap<RecordKey, Recorded>,
    /// The table of steering, with its identity.
    routes: Option<(u64, Table)>,
}

struct OpenRecord {
    maps: Arc<RdmaMaps>,
    module: u64,
    /// See [`PinDir::identity`].
    identity: Option<u64>,
    /// `None` before the first reading.
    reader: Option<LogReader>,
}

impl RecordReader {
    pub fn new(source: RecordSource) -> Self {
        Self { source, open: None, known: HashMap::new(), routes: None }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// The table of steering as it is now, if there is one.
    pub fn routes(&mut self) -> Option<&Table> {
        let RecordSource::Pinned(pins) = &self.source else { return None };
        let identity = pins.steering_identity();
        if self.routes.as_ref().map(|(known, _)| *known) != identity {
            self.routes =
                identity.map(|it| (it, pins.steering_table().ok().flatten().unwrap_or_default()));
        }
        self.routes.as_ref().map(|(_, table)| table)
    }

    /// Takes up what has been recorded since the last call.
    pub fn refresh(&mut self) {
        if !self.open.as_ref().is_some_and(|open| open.is_current(&self.source)) {
            self.known.clear();
            self.open = OpenRecord::of(&self.source);
        }
        let Some(OpenRecord { maps, reader, .. }) = &mut self.open else { return };
        let board = maps.board();
        let logged = board.logged.get();
        let mut note = |record| note(&mut self.known, record);
        // The log reaches back only so far. Going over it afterwards ends at the latest state.
        if reader.as_ref().is_none_or(|reader| reader.is_overrun(&board.log, logged)) {
            maps.records().unwrap_or_default().into_iter().for_each(&mut note);
        }
        reader.get_or_insert_default().read(&board.log, board.logged.get(), note);
    }
}

fn note(known: &mut HashMap<RecordKey, Recorded>, record: Record) {
    let earlier = known.get_mut(&record.key);
    if record.event == event::GONE {
        if let Some(earlier) = earlier {
            earlier.is_destroyed = true;
        }
        return;
    }
    if let Some(same) = earlier.filter(|earlier| earlier.record == record) {
        same.is_destroyed = false;
        return;
    }
    let connected = Duration::from_nanos(record.time_ns);
    let now = clock::moment();
    let time = now.wall - now.monotonic.saturating_sub(connected).as_secs_f64();
    let recorded = Recorded {
        record,
        time: (time * 1000.0).round() / 1000.0,
        is_destroyed: false,
        last_alive: connected,
        owner: None,
    };
    known.insert(record.key, recorded);
}

impl OpenRecord {
    /// `None` unless the probe is on, and this process may read it.
    fn of(source: &RecordSource) -> Option<Self> {
        let (maps, identity) = match source {
            RecordSource::Own(maps) => (maps.clone(), None),
            RecordSource::Pinned(pins) => {
                let identity = pins.identity().ok()??;
                (Arc::new(RdmaMaps::pinned_in(pins.path()).ok()?), Some(identity))
            }
        };
        Some(Self { module: maps.module()?, maps, identity, reader: None })
    }

    fn is_current(&self, source: &RecordSource) -> bool {
        let is_removed =
            matches!(source, RecordSource::Pinned(pins) if pins.has_lost(self.identity));
        !is_removed && self.maps.module() == Some(self.module)
    }
}
