//! The NRI plugin, against a runtime that is played from NRI's sources. `cargo xtask kubelet` has
//! the real containerd.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use roce_enforce::datapath::rdma::ClassNotice;
use roce_enforce::tenants::Barrier;
use roce_linux::Root;
use roce_linux::host::jobs::{self, Jobs};
use roce_model::host::{Scheduler, Tenant};
use roce_model::policy::{Mode, Policy};

use crate::support::*;

const RUN_POD: u8 = 1;
const REMOVE_POD: u8 = 3;
const START_CONTAINER: u8 = 6;
const UIDS: [&str; 3] = [
    "0000000a-0000-4000-8000-123456789abc",
    "0000000b-0000-4000-8000-123456789abc",
    "cf5f774b28dab30ac62265b8d2897576",
];
const POLICY: &str = "
    [[rule]]
    cgroup = '/kubepods.slice/kubepods-besteffort.slice/*/crio-*'
    dscp = 10
    [[rule]]
    label = 'tier=gold'
    dscp = 40
    [[rule]]
    namespace = 'train'
    dscp = 34";

/// A string, or a message, in protobuf.
fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(content.as_ref().len(), &mut bytes).unwrap();
    [&bytes, content.as_ref()].concat()
}

fn sandbox(id: &str, uid: &str, namespace: &str, tier: &str) -> Vec<u8> {
    let label = [field(1, "tier"), field(2, tier)].concat();
    let names = [field(1, id), field(2, "llm-0"), field(3, uid), field(4, namespace)];
    [names.concat(), field(5, label), field(7, "runc")].concat()
}

struct Node {
    dir: Dir,
    root: Root,
}

impl Node {
    fn new() -> Self {
        let dir = Dir::new();
        dir.write("var/run/nri/.keep", "");
        Self { root: Root::new(Path::new(&dir.path(""))).unwrap(), dir }
    }

    /// It attaches nothing, so that the test needs no root.
    fn agent(&self) -> Running {
        Running::run(&format!("--sflow 0 --nri --root {}", self.dir.path("")))
    }

    fn listen(&self) -> UnixListener {
        let path = self.dir.path("var/run/nri/nri.sock");
        let _ = std::fs::remove_file(&path);
        UnixListener::bind(path).unwrap()
    }

    fn enforce(&self, mode: Mode) {
        let policy = Policy::parse(POLICY, "policy.toml").unwrap();
        ClassNotice::new(&policy, mode, &self.root).write(1, &self.root).unwrap();
    }

    fn notes(&self) -> Vec<String> {
        jobs::noted(&self.root, Scheduler::Kubernetes)
    }
}

struct Runtime {
    socket: UnixStream,
    stream: u32,
}

impl Runtime {
    fn accept(listener: &UnixListener) -> Self {
        let mut runtime = Self::asking_to_configure(listener, "1.7.16~ds1");
        assert_eq!(runtime.answer(), [2 << 3, 0b10_1101]);
        runtime
    }

    fn asking_to_configure(listener: &UnixListener, version: &str) -> Self {
        listener.set_nonblocking(true).unwrap();
        let (socket, _) = wait_for("the plugin", || listener.accept().ok());
        socket.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
        let mut runtime = Self { socket, stream: 1 };
        let plugin = [field(1, "rocemark"), field(2, "99")].concat();
        let call = [field(1, "nri.pkg.api.v1alpha1.Runtime"), field(2, "RegisterPlugin")].concat();
        assert_eq!(runtime.receive(2, 1, 1), [call, field(3, plugin)].concat());
        runtime.send(2, 1, 2, &field(1, ""));
        runtime.ask("Configure", &[field(2, "containerd"), field(3, version)].concat());
        runtime
    }

    fn with_pods(listener: &UnixListener, pods: &[Vec<u8>]) -> Self {
        let mut runtime = Self::accept(listener);
        let list: Vec<u8> = pods.iter().flat_map(|pod| field(1, pod)).collect();
        assert_eq!(runtime.call("Synchronize", &list), [0; 0]);
        runtime
    }

    /// In frames that cut the message's header and its body.
    fn send(&mut self, connection: u32, stream: u32, kind: u8, body: &[u8]) {
        let header = [(body.len() as u32).to_be_bytes(), stream.to_be_bytes()].concat();
        let message = [&header, &[kind, 0][..], body].concat();
        for part in [&message[..7]].into_iter().chain(message[7..].chunks(4096)) {
            let header = [connection.to_be_bytes(), (part.len() as u32).to_be_bytes()].concat();
            self.socket.write_all(&[&header, part].concat()).unwrap();
        }
    }

    fn receive(&mut self, connection: u32, stream: u32, kind: u8) -> Vec<u8> {
        let mut headers = [0; 18];
        self.socket.read_exact(&mut headers).unwrap();
        let length = u32::from_be_bytes(headers[8..12].try_into().unwrap());
        let words = [connection, length + 10, length, stream].map(u32::to_be_bytes).concat();
        assert_eq!(headers[..], [&words, &[kind, 0][..]].concat());
        let mut body = vec![0; length as usize];
        self.socket.read_exact(&mut body).unwrap();
        body
    }

    fn ask(&mut self, method: &str, payload: &[u8]) {
        self.stream += 2;
        let call = [field(1, "nri.pkg.api.v1alpha1.Plugin"), field(2, method), field(3, payload)];
        self.send(1, self.stream, 1, &call.concat());
    }

    /// The payload of the answer, which must be a success.
    fn answer(&mut self) -> Vec<u8> {
        let response = self.receive(1, self.stream, 2);
        let rest = response.strip_prefix(&field(1, "")[..]).expect("a status of success");
        let Some(mut payload) = rest.get(1..) else { return Vec::new() };
        assert_eq!(prost::decode_length_delimiter(&mut payload).unwrap(), payload.len());
        payload.into()
    }

    fn call(&mut self, method: &str, payload: &[u8]) -> Vec<u8> {
        self.ask(method, payload);
        self.answer()
    }

    /// As NRI sends events before 0.12.
    fn change(&mut self, event: u8, pod: &[u8]) {
        assert_eq!(
            self.call("StateChange", &[&[1 << 3, event], &field(2, pod)[..]].concat()),
            [0; 0]
        );
    }

    fn create(&mut self, pod: &[u8], cgroup: &str, environment: &[&[u8]]) -> Vec<u8> {
        let mut container: Vec<u8> = environment.iter().flat_map(|pair| field(8, pair)).collect();
        container.extend(field(11, field(5, cgroup)));
        self.call("CreateContainer", &[field(1, pod), field(2, container)].concat())
    }

    fn assert_hung_up(mut self) {
        assert_eq!(self.socket.read(&mut [0]).unwrap(), 0);
    }
}

/// Whether the answer removes the variable and then sets it.
fn sets(answer: &[u8], name: &str, value: &str) -> bool {
    let pair = [field(1, name), field(2, value)].concat();
    let wanted = [field(4, field(1, format!("-{name}"))), field(4, pair)].concat();
    answer.windows(wanted.len()).any(|window| window == wanted)
}

#[test]
fn a_pod_is_noted_until_its_last_sandbox_is_removed() {
    let node = Node::new();
    let (listener, _agent) = (node.listen(), node.agent());
    let mut runtime = Runtime::with_pods(&listener, &[]);
    let [old, new] = ["old", "new"].map(|id| sandbox(id, UIDS[0], "train", id));
    runtime.change(RUN_POD, &old);
    assert_eq!(runtime.call("RunPodSandbox", &field(1, &new)), [0; 0]);
    runtime.change(REMOVE_POD, &old);
    let tenant = Jobs::new(&node.root).tenant_of(&format!("/kubepods/pod{}", UIDS[0]));
    let pod = json!({"name": "llm-0", "namespace": "train", "labels": {"tier": "new"}});
    assert_eq!(json!(tenant.pod()), pod);
    assert_eq!(runtime.call("RemovePodSandbox", &field(1, &new)), [0; 0]);
    assert_eq!(node.notes(), [""; 0]);

    for uid in ["job_7", "../nri.lock", ""] {
        runtime.change(RUN_POD, &sandbox("odd", uid, "train", ""));
    }
    assert_eq!(node.root.list(jobs::NOTES), [""; 0]);
}

#[test]
fn a_restarted_runtimes_list_replaces_the_notes_once_it_is_whole() {
    let node = Node::new();
    let (listener, agent) = (node.listen(), node.agent());
    let pods = UIDS.map(|uid| sandbox(uid, uid, "train", &"long".repeat(5000)));
    jobs::note(&node.root, "job_7", &Tenant::unknown_of(Scheduler::Slurm), None).unwrap();
    drop((Runtime::with_pods(&listener, &pods[..2]), listener));
    agent.wait_for_log("cannot connect", 1);

    let mut runtime = Runtime::accept(&node.listen());
    let first_part = [field(1, &pods[2]), vec![3 << 3, 1]].concat();
    assert_eq!(runtime.call("Synchronize", &first_part), [2 << 3, 1]);
    assert_eq!(node.notes(), UIDS);
    assert_eq!(runtime.call("Synchronize", &field(1, &pods[1])), [0; 0]);
    assert_eq!(node.notes(), UIDS[1..]);
    assert_eq!(jobs::noted(&node.root, Scheduler::Slurm), ["job_7"]);
}

#[test]
fn a_stopped_sandbox_does_not_replace_the_labels_of_the_running_one() {
    let node = Node::new();
    let (listener, _agent) = (node.listen(), node.agent());
    let running = [sandbox("new", UIDS[0], "train", "new"), vec![9 << 3, 42]].concat();
    let [before, after] = ["a", "b"].map(|id| sandbox(id, UIDS[0], "train", "old"));
    let _runtime = Runtime::with_pods(&listener, &[before, running, after]);
    let tenant = Jobs::new(&node.root).tenant_of(&format!("/kubepods/pod{}", UIDS[0]));
    assert_eq!(json!(tenant)["labels"], json!({"tier": "new"}));
}

#[test]
fn it_keeps_away_from_a_containerd_that_can_deadlock() {
    let node = Node::new();
    let (listener, agent) = (node.listen(), node.agent());
    Runtime::asking_to_configure(&listener, "v1.7.9-k3s2").assert_hung_up();
    agent.wait_for_log("upgrade to 1.7.16; trying again every 60s", 1);
}

#[test]
fn a_container_gets_the_variables_of_its_own_rule() {
    let node = Node::new();
    let (listener, _agent) = (node.listen(), node.agent());
    let mut runtime = Runtime::with_pods(&listener, &[]);
    let cgroup = format!("/kubepods/besteffort/pod{}/0123", UIDS[0]);
    let [train, gold] = ["plain", "gold"].map(|tier| sandbox("id", UIDS[0], "train", tier));
    node.enforce(Mode::Observe);
    assert_eq!(runtime.create(&train, &cgroup, &[]), [0; 0]);
    assert_eq!(node.notes(), UIDS[..1]);

    node.enforce(Mode::Rewrite);
    let claims: [&[u8]; 3] = [b"NCCL_IB_TC=162", b"POD_NAMESPACE=serve", b"NAME=\xff"];
    let answer = runtime.create(&train, &cgroup, &claims);
    for name in ["NCCL_IB_TC", "NCCL_IB_FIFO_TC", "UCX_IB_TRAFFIC_CLASS", "MC_IB_TC"] {
        assert!(sets(&answer, name, "138"), "{name} in {}", answer.escape_ascii());
    }
    assert!(sets(&runtime.create(&gold, &cgroup, &[]), "NCCL_IB_TC", "162"));
    let of_systemd = "kubepods-besteffort-pod0_0.slice:crio:0123";
    assert!(sets(&runtime.create(&gold, of_systemd, &[]), "NCCL_IB_TC", "42"));
    assert_eq!(runtime.create(&gold, "", &[]), [0; 0], "the first rule may match");

    node.enforce(Mode::Fill);
    let answer = runtime.create(&train, &cgroup, &claims);
    assert!(sets(&answer, "MC_IB_TC", "138") && !sets(&answer, "NCCL_IB_TC", "138"));
}

#[test]
fn a_container_waits_for_its_rule_but_not_for_ever() {
    let node = Node::new();
    let (listener, agent) = (node.listen(), node.agent());
    let mut runtime = Runtime::with_pods(&listener, &[]);
    let silent_keeper = Barrier::open(&node.root).unwrap();
    let pod = sandbox("id", UIDS[0], "train", "");
    runtime.change(START_CONTAINER, &pod);
    assert_eq!(runtime.call("StartContainer", &field(1, &pod)), [0; 0]);
    assert_eq!(silent_keeper.waiting().len(), 2);
    agent.signal(rustix::process::Signal::TERM);
    assert_eq!(agent.wait().ok().err.matches("before its rule is in force").count(), 1);
}

#[test]
fn a_failure_of_its_own_is_logged_once_and_never_answered_with() {
    let node = Node::new();
    node.enforce(Mode::Rewrite);
    node.dir.write("run/rocemark/jobs", "not a directory");
    let (listener, agent) = (node.listen(), node.agent());
    let pods = UIDS.map(|uid| sandbox(uid, uid, "train", ""));
    let mut runtime = Runtime::with_pods(&listener, &pods);
    for pod in &pods {
        assert!(sets(&runtime.create(pod, "/kubepods", &[]), "NCCL_IB_TC", "138"));
    }
    for method in ["CreateContainer", "CreateContainer", "Shutdown", "OfALaterVersion"] {
        assert_eq!(runtime.call(method, b"\xff\xff"), [0; 0]);
    }
    agent.signal(rustix::process::Signal::TERM);
    let log = agent.wait().ok().err;
    for words in ["cannot keep pods' labels", "cannot read the runtime's CreateContainer"] {
        assert_eq!(log.matches(words).count(), 1, "{log}");
    }
}

#[test]
fn it_hangs_up_on_what_it_cannot_follow_and_keeps_the_notes() {
    let node = Node::new();
    let (listener, agent) = (node.listen(), node.agent());
    let mut runtime = Runtime::with_pods(&listener, &[sandbox("id", UIDS[0], "train", "")]);
    runtime.socket.write_all(&[0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff]).unwrap();
    runtime.assert_hung_up();
    agent.wait_for_log("at most 4 MiB", 1);

    let mut runtime = Runtime::accept(&listener);
    runtime.ask("Synchronize", b"\xff\xff");
    runtime.assert_hung_up();
    assert_eq!(node.notes(), UIDS[..1]);
}

#[test]
fn a_second_agent_registers_only_when_the_first_has_ended() {
    let node = Node::new();
    let (listener, first) = (node.listen(), node.agent());
    let _runtime = Runtime::with_pods(&listener, &[]);
    let second = node.agent();
    second.wait_for_log("another agent is the runtime's plugin", 1);
    assert!(listener.accept().is_err());
    drop(first);
    let _runtime = Runtime::with_pods(&listener, &[]);
    second.wait_for_log("connected to the runtime", 1);
}
