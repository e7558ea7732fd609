//! A node with one ConnectX: its sysfs tree and the model of its kernel, under a made-up clock.

use std::time::{Duration, Instant};

use roce_enforce::counter_sets::QpSelection;
use roce_linux::Root;
use roce_model::host::QueuePair;
use roce_model::policy::Policy;
use rocemark::output::QpRecord;
use rocemark::pipeline::Pipeline;
use rocemark::sources::nic::{Nic, NicRole, NicScope, Sampler};
use serde_json::Value;

use super::hosts::Tree;
use super::nldev::{Model, ModelKernel};

pub struct Node {
    pub tree: Tree,
    pub kernel: ModelKernel,
    now: std::cell::Cell<Instant>,
}

impl Node {
    /// The queue pairs with even numbers are job 811's, and the others job 812's.
    pub fn new(model: Model) -> Self {
        Self::on(Tree::with_card(), model)
    }

    pub fn on(tree: Tree, model: Model) -> Self {
        for (pid, job) in [(4120, 811), (4121, 812)] {
            let write = |name, text: &str| tree.0.write(&format!("proc/{pid}/{name}"), text);
            write("status", &format!("Name:\tpython3\nTgid:\t{pid}\n"));
            write("comm", "python3\n");
            write("cgroup", &format!("0::/system.slice/slurmstepd.scope/job_{job}/step_0"));
            write("environ", "RANK=7\0");
        }
        let (kernel, _) = ModelKernel::new(Model { devices: 1, ..model });
        let node = Self { tree, kernel, now: Instant::now().into() };
        node.change(|_| ());
        node
    }

    pub fn sampler(&self, qp_counters: Option<QpSelection>) -> Sampler {
        let journals = Some(self.tree.0.path("run/rocemark").into());
        let scope = NicScope { queue_pairs: true, qp_counters, journals, ..NicScope::default() };
        let root = Root::new(self.tree.root().as_ref()).unwrap();
        Sampler::new(root, scope).with_rdma(self.kernel.open())
    }

    pub fn pipeline(&self, qp_counters: Option<QpSelection>) -> Pipeline {
        let mut pipeline = Pipeline::new(Policy::default());
        pipeline.sources.nic = Some(Nic::watch(self.sampler(qp_counters), NicRole::Main).unwrap());
        pipeline
    }

    /// Changes the model, and sysfs with it.
    pub fn change(&self, change: impl FnOnce(&mut Model)) {
        let mut model = self.kernel.model();
        change(&mut model);
        let value = |name| (name, model.port.get(name).copied().unwrap_or(0));
        self.tree.counters("mlx5_0", &model.always_on().map(value).collect::<Vec<_>>());
        self.tree.port_file("mlx5_0", "counters/port_rcv_packets", model.packets);
        self.tree.port_file("mlx5_0", "counters/port_xmit_packets", 0);
    }

    /// What `sampler` lists so many seconds after the last time.
    pub fn after(&self, seconds: u64, sampler: &mut Sampler) -> Vec<QueuePair> {
        self.now.set(self.now.get() + Duration::from_secs(seconds));
        sampler.sample_at(self.now.get()).queue_pairs.unwrap_or_default().to_vec()
    }

    pub fn journals(&self) -> usize {
        std::fs::read_dir(self.tree.0.path("run/rocemark")).into_iter().flatten().count()
    }
}

pub fn record(qp: &QueuePair) -> Value {
    serde_json::to_value(QpRecord::new(qp, None)).unwrap()
}
