//! Queue pairs: one row for each, from when it was first listed until it was gone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use roce_model::Span;
use roce_model::host::{self, Life, Owner, QueuePair};
use roce_model::policy::Tos;
use rusqlite::{Connection, Row, params};

/// A history that only earlier releases have written lacks the owners' `tenant`.
const COLUMNS: &str = "q.id, start, end, device, port, qp, qp_type, state, state_since, peer_qp, \
                       peer, requested_tos, forced_tos, given_tos, flow_label, seen_by, \
                       connected, o.* FROM queue_pairs q JOIN owners o ON o.id = q.owner";

/// A device, a queue pair's number, and its process.
type QpKey = (Arc<str>, u32, Option<u32>);

fn key(qp: &QueuePair) -> QpKey {
    (qp.device.clone(), qp.qp, qp.owner.pid)
}

/// The queue pairs whose rows have no end yet.
pub struct OpenQueuePairs {
    rows: HashMap<QpKey, (i64, QueuePair)>,
    /// Closed ones that are still being listed, and have their row.
    closed: HashSet<QpKey>,
    last_listed: Option<Arc<[QueuePair]>>,
}

impl OpenQueuePairs {
    /// Goes on with the rows that were open when recording stopped.
    pub fn resume(database: &Connection) -> Result<Self> {
        let mut statement = database.prepare(&format!("SELECT {COLUMNS} WHERE end IS NULL"))?;
        let mut owners = SharedOwners::default();
        let rows = statement.query_and_then([], |row| -> Result<_> {
            let qp = owners.queue_pair(row, 0.0)?;
            Ok((key(&qp), (row.get("id")?, qp)))
        })?;
        Ok(Self { rows: rows.collect::<Result<_>>()?, closed: HashSet::new(), last_listed: None })
    }

    /// `since` is when the list before was recorded, and so when those that are gone were last seen.
    pub fn update(
        &mut self,
        database: &Connection,
        listed: &Arc<[QueuePair]>,
        since: f64,
        now: f64,
    ) -> Result<()> {
        if self.last_listed.replace(listed.clone()).is_some_and(|before| before == *listed) {
            return Ok(());
        }
        let mut before = std::mem::take(&mut self.rows);
        let were_closed = std::mem::take(&mut self.closed);
        let mut owner_ids = HashMap::new();
        let mut insert = |qp: &QueuePair, end| insert(database, &mut owner_ids, qp, now, end);
        for qp in listed.iter() {
            let key = key(qp);
            if qp.is_closed() {
                // The probe also tells of those that came and went between two listings.
                if !before.contains_key(&key) && !were_closed.contains(&key) {
                    insert(qp, Some(now))?;
                }
                self.closed.insert(key);
                continue;
            }
            let is_same = before.get(&key).is_some_and(|(_, known)| continues(known, qp));
            let known = if is_same { before.remove(&key) } else { None };
            let row = match known {
                Some((id, known)) => (id, bring_up_to_date(database, id, &known, qp, now)?),
                None => (insert(qp, None)?, QueuePair { counters: None, ..qp.clone() }),
            };
            self.rows.insert(key, row);
        }
        let mut close =
            database.prepare_cached("UPDATE queue_pairs SET end = max(start, ?) WHERE id = ?")?;
        for (id, _) in before.into_values() {
            close.execute(params![since, id])?;
        }
        Ok(())
    }
}

/// A number with another peer or class is a new connection.
fn continues(known: &QueuePair, now: &QueuePair) -> bool {
    fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
        a.is_none() || b.is_none() || a == b
    }
    let has_same_forced_class = known.peer_qp.is_none() || known.forced_tos == now.forced_tos;
    agree(known.peer_qp, now.peer_qp)
        && agree(known.peer, now.peer)
        && agree(known.requested_tos, now.requested_tos)
        && agree(known.given_tos(), now.given_tos())
        && has_same_forced_class
}

/// What only the probe knew stays, also when a restarted agent does not know it.
fn bring_up_to_date(
    database: &Connection,
    id: i64,
    known: &QueuePair,
    listed: &QueuePair,
    now: f64,
) -> Result<QueuePair> {
    let qp = QueuePair {
        port: listed.port.or(known.port),
        state: listed.state,
        peer_qp: listed.peer_qp.or(known.peer_qp),
        peer: listed.peer.or(known.peer),
        requested_tos: listed.requested_tos.or(known.requested_tos),
        forced_tos: listed.forced_tos,
        connection: known.connection.or(listed.connection),
        ..known.clone()
    };
    if qp != *known {
        let mut update = database.prepare_cached(
            "UPDATE queue_pairs SET state_since = iif(state = ?1, state_since, ?2), state = ?1, \
             port = ?3, peer_qp = ?4, peer = ?5, requested_tos = ?6, forced_tos = ?7 \
             WHERE id = ?8",
        )?;
        update.execute(params![
            qp.state.name(),
            now,
            qp.port,
            qp.peer_qp,
            qp.peer.map(|peer| peer.to_string()),
            qp.requested_tos.map(|tos| tos.0),
            qp.forced_tos.map(|tos| tos.0),
            id,
        ])?;
    }
    if known.connection.is_none() {
        store_connection(database, id, &qp)?;
    }
    Ok(qp)
}

fn store_connection(database: &Connection, id: i64, qp: &QueuePair) -> Result<()> {
    let Some(host::Connection { witness, tos, flow_label, time }) = qp.connection else {
        return Ok(());
    };
    let mut update = database.prepare_cached(
        "UPDATE queue_pairs SET given_tos = ?, flow_label = ?, seen_by = ?, connected = ? \
         WHERE id = ?",
    )?;
    update.execute(params![tos.0, flow_label, <&str>::from(witness), time, id])?;
    Ok(())
}

fn insert_owner(database: &Connection, owner: &Owner) -> Result<i64> {
    let mut insert = database.prepare_cached(
        "INSERT INTO owners (pid, comm, cgroup, container, pod, pod_name, namespace, job, rank, \
         libraries, tenant) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    Ok(insert.insert(params![
        owner.pid,
        owner.comm,
        owner.cgroup,
        owner.container,
        owner.pod,
        owner.pod_name,
        owner.namespace,
        owner.job,
        owner.rank,
        owner.libraries.as_ref().map(serde_json::to_string).transpose()?,
        serde_json::to_string(&owner.tenant.without_labels())?,
    ])?)
}

fn insert(
    database: &Connection,
    owner_ids: &mut HashMap<Arc<Owner>, i64>,
    qp: &QueuePair,
    now: f64,
    end: Option<f64>,
) -> Result<i64> {
    if !owner_ids.contains_key(&qp.owner) {
        owner_ids.insert(qp.owner.clone(), insert_owner(database, &qp.owner)?);
    }
    let mut insert = database.prepare_cached(
        "INSERT INTO queue_pairs (start, state_since, end, device, port, qp, qp_type, state, \
         peer_qp, peer, requested_tos, forced_tos, owner) \
         VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
    )?;
    let id = insert.insert(params![
        now,
        end,
        qp.device,
        qp.port,
        qp.qp,
        qp.kind.map(|kind| kind.name()),
        qp.state.name(),
        qp.peer_qp,
        qp.peer.map(|peer| peer.to_string()),
        qp.requested_tos.map(|tos| tos.0),
        qp.forced_tos.map(|tos| tos.0),
        owner_ids[&qp.owner],
    ])?;
    store_connection(database, id, qp)?;
    Ok(id)
}

/// Those that were there at some time in `span`, in their last state.
pub fn read(database: &Connection, span: Span) -> Result<Vec<QueuePair>> {
    let last_recorded = super::runs::last_recorded(database)?.unwrap_or_default();
    let sql = format!("SELECT {COLUMNS} WHERE ifnull(end, ?3) >= ?1 AND start < ?2 ORDER BY q.id");
    let mut statement = database.prepare(&sql)?;
    let mut owners = SharedOwners::default();
    statement
        .query_and_then([span.start, span.end, last_recorded], |row| {
            owners.queue_pair(row, last_recorded)
        })?
        .collect()
}

/// Lets the queue pairs of one process share their owner.
#[derive(Default)]
struct SharedOwners(HashSet<Arc<Owner>>);

impl SharedOwners {
    fn queue_pair(&mut self, row: &Row<'_>, last_recorded: f64) -> Result<QueuePair> {
        let text = |column| -> Result<Option<&str>> { Ok(row.get_ref(column)?.as_str_or_null()?) };
        let tenant = text("tenant").ok().flatten();
        let owner = Owner {
            pid: row.get("pid")?,
            comm: row.get("comm")?,
            container: row.get("container")?,
            cgroup: row.get("cgroup")?,
            pod: row.get("pod")?,
            pod_name: row.get("pod_name")?,
            namespace: row.get("namespace")?,
            job: row.get("job")?,
            rank: row.get("rank")?,
            libraries: text("libraries")?.and_then(|list| serde_json::from_str(list).ok()),
            tenant: tenant.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default(),
        };
        let owner = self.0.get(&owner).cloned().unwrap_or_else(|| Arc::new(owner));
        self.0.insert(owner.clone());
        let connection = match text("seen_by")?.and_then(|name| name.parse().ok()) {
            Some(witness) => Some(host::Connection {
                witness,
                tos: Tos(row.get("given_tos")?),
                flow_label: row.get("flow_label")?,
                time: row.get("connected")?,
            }),
            None => None,
        };
        let end: Option<f64> = row.get("end")?;
        Ok(QueuePair {
            device: row.get("device")?,
            port: row.get("port")?,
            qp: row.get("qp")?,
            kind: text("qp_type")?.and_then(|name| name.parse().ok()),
            state: text("state")?.and_then(|name| name.parse().ok()).unwrap_or_default(),
            peer_qp: row.get("peer_qp")?,
            peer: text("peer")?.and_then(|peer| peer.parse().ok()),
            owner,
            requested_tos: row.get::<_, Option<u8>>("requested_tos")?.map(Tos),
            forced_tos: row.get::<_, Option<u8>>("forced_tos")?.map(Tos),
            connection,
            life: Some(Life {
                span: Span { start: row.get("start")?, end: end.unwrap_or(last_recorded) },
                is_gone: end.is_some(),
                state_since: row.get("state_since")?,
            }),
            ..QueuePair::default()
        })
    }
}
