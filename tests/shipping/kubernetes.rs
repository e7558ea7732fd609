//! The chart, against a real API server; and its pod's command, with the pod's capabilities.

use std::process::Command;

use crate::apparmor;
use crate::support::*;

fn helm(arguments: &str) -> String {
    sh(&format!("helm {arguments} {}", project("deploy/helm/rocemark").display()))
}

#[test]
fn a_real_api_server_accepts_the_chart() {
    need!(root, "helm", "kubectl", "kube-apiserver", "etcd", "openssl");
    let lab = Lab::new();
    helm("lint --strict");
    let (dir, tokens) =
        (lab.dir.path(""), lab.dir.write("tokens", "secret,admin,1,system:masters\n"));
    sh(&format!("openssl genrsa -out {dir}key"));
    let _etcd = Running::start(&mut tool(&format!("etcd --data-dir {dir}etcd --unsafe-no-fsync")));
    let _server = Running::start(&mut tool(&format!(
        "kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir {dir}certs --bind-address 127.0.0.1 --advertise-address 10.0.0.100 --token-auth-file {tokens}
         --service-account-key-file {dir}key --service-account-signing-key-file {dir}key --service-account-issuer https://localhost --service-cluster-ip-range 10.96.0.0/24"
    )));
    let cluster = json!({
        "name": "test",
        "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true},
    });
    let (user, context) = (
        json!({"name": "admin", "user": {"token": "secret"}}),
        json!({"name": "test", "context": {"cluster": "test", "user": "admin"}}),
    );
    let config = lab.dir.write("config", json!({
        "clusters": [cluster], "users": [user], "contexts": [context], "current-context": "test",
    }).to_string());
    let kubectl = format!("kubectl --kubeconfig {config} --cache-dir {dir}cache");
    wait_until("the API server", || {
        Ran::of(&mut tool(&format!("{kubectl} get namespace default"))).code == Some(0)
    });

    for values in ["", "--set rdma=true,nri=true", "--set detach=true"] {
        sh(&format!(
            "{kubectl} apply --dry-run=server --validate=strict -f {}",
            lab.dir.write("all.yaml", helm(&format!("template rocemark {values}")))
        ));
    }
    let generation = |values: &str| {
        helm(&format!("upgrade --install --kubeconfig {config} {values} rocemark"));
        sh(&format!("{kubectl} get daemonset rocemark -o jsonpath='{{.metadata.generation}}'"))
    };
    assert_eq!(generation(""), generation("--set policy=''"), "a new policy must restart no pod");
    let optional: Vec<Value> = serde_saphyr::from_multiple(&helm(
        "template rocemark --set openshift=true,podMonitor.enabled=true",
    ))
    .unwrap();
    let of_kind = |kind: &str| optional.iter().find(|object| object["kind"] == kind).unwrap();
    let container = &of_kind("DaemonSet")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        of_kind("SecurityContextConstraints")["allowedCapabilities"],
        container["securityContext"]["capabilities"]["add"]
    );
    assert_eq!(
        of_kind("PodMonitor")["spec"]["podMetricsEndpoints"][0]["port"],
        container["ports"][0]["name"]
    );
}

fn pod_spec(daemon_set: &str) -> Value {
    serde_saphyr::from_str::<Value>(daemon_set).unwrap()["spec"]["template"]["spec"].take()
}

pub fn chart_pod(values: &str) -> Value {
    pod_spec(&helm(&format!(
        "template rocemark --show-only templates/daemonset.yaml --set interfaces={{{TX}}} {values}"
    )))
}

#[test]
fn the_chart_observes_unless_it_is_told_more_and_takes_a_sites_nodes() {
    need!("helm");
    let container = |values| chart_pod(values)["containers"][0].take();
    let option = |values| {
        let command = container(values)["command"].take();
        command.as_array().unwrap().iter().find(|word| word.to_string().contains("--rdma")).cloned()
    };
    let options = ["", "--set rdma=true", "--set-string rdma=false"].map(option);
    assert_eq!(options, [Some(json!("--rdma=observe")), Some(json!("--rdma")), None]);
    let chart = project("deploy/helm/rocemark").display().to_string();
    let refusal = Ran::of(&mut tool(&format!("helm template --set rdma=watch {chart}"))).exits(1);
    assert!(refusal.err.contains("observe, true or false"), "{refusal:?}");
    assert!(
        container("")["securityContext"]["capabilities"]["add"].to_string().contains("NET_RAW")
    );

    let nodes = |values| chart_pod(values)["nodeSelector"].take();
    assert_eq!(nodes(""), json!({"nvidia.com/gpu.present": "true"}));
    assert_eq!(nodes("--set nodeSelector.gpu=amd"), json!({"gpu": "amd"}));
    assert_eq!(nodes("--set nodeSelector.gpu=amd,nodeSelector.ours=null"), json!({"gpu": "amd"}));
    assert_eq!(nodes("--set-json nodeSelector={}"), json!({}));
}

#[test]
fn the_hosts_mounts_are_read_only_all_the_way_down_where_kubernetes_knows_how() {
    need!("helm");
    for (version, depth) in [
        ("1.29.9", json!(null)),
        ("1.31.2-eks-1", json!("IfPossible")),
        ("1.34.0", json!("IfPossible")),
    ] {
        let mounts =
            chart_pod(&format!("--kube-version {version}"))["containers"][0]["volumeMounts"].take();
        for path in ["/host/sys", "/host/proc"] {
            let mount =
                mounts.as_array().unwrap().iter().find(|mount| mount["mountPath"] == path).unwrap();
            assert_eq!((&mount["readOnly"], &mount["recursiveReadOnly"]), (&json!(true), &depth));
        }
    }
}

#[test]
fn the_pod_reaches_the_runtime_and_the_pods_namespaces_only_if_it_needs_them() {
    need!("helm");
    let mount = |values, place: &str| {
        let spec = chart_pod(values);
        let mounts = spec["containers"][0]["volumeMounts"].as_array().unwrap();
        let mount = mounts.iter().find(|mount| mount["mountPath"] == format!("/host{place}"))?;
        let mut volumes = spec["volumes"].as_array().unwrap().iter();
        let volume = volumes.find(|volume| volume["name"] == mount["name"]).unwrap();
        Some(json!([volume["hostPath"]["path"], mount["readOnly"], mount["mountPropagation"]]))
    };
    assert_eq!(mount("", "/run/rocemark"), Some(json!(["/run/rocemark", null, null])));
    assert_eq!(mount("--set podLogs=/logs", "/var/log/pods"), Some(json!(["/logs", true, null])));
    assert_eq!(mount("--set podLogs=", "/var/log/pods"), None);
    assert_eq!(mount("", "/run/netns"), Some(json!(["/run/netns", true, "HostToContainer"])));
    assert_eq!(mount("--set rdma=false", "/run/netns"), None);
    for (values, is_on) in
        [("", false), ("--set-string nri=false", false), ("--set nri=true", true)]
    {
        let command = chart_pod(values)["containers"][0]["command"].take();
        assert_eq!(command.as_array().unwrap().contains(&json!("--nri")), is_on, "{values}");
        assert_eq!(mount(values, "/var/run/nri").is_some(), is_on, "{values}");
    }
}

/// Starts the container's own command.
fn pod(lab: &Lab, spec: &Value, tracer: &str) -> Running {
    Running::start(&mut in_pod(lab, spec, &spec["containers"][0]["command"], tracer))
}

/// `command` in a root of its own, with the container's mounts and its capabilities. `tracer` is
/// put in front of it once the mounts are made.
fn in_pod(lab: &Lab, spec: &Value, command: &Value, tracer: &str) -> Command {
    let (container, root) = (&spec["containers"][0], lab.dir.path("root"));
    let strings = |list: &Value| {
        list.as_array()
            .unwrap()
            .iter()
            .map(|item| item.as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let mut mounts = ["/usr", "/proc", "/dev", "/sys"]
        .map(|path| (path.to_owned(), path.to_owned(), "ro"))
        .to_vec();
    mounts.push((
        std::path::Path::new(&command::binary()).parent().unwrap().display().to_string(),
        "/opt".into(),
        "ro",
    ));
    for mount in container["volumeMounts"].as_array().unwrap() {
        let volume = spec["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            .unwrap();
        let source = match volume["hostPath"]["path"].as_str() {
            None => lab.dir.path("config"),
            Some(path) if volume["hostPath"]["type"] == "DirectoryOrCreate" => {
                let place = lab.dir.path(&format!("node{path}"));
                std::fs::create_dir_all(&place).unwrap();
                place
            }
            Some(path) => path.into(),
        };
        mounts.push((
            source,
            mount["mountPath"].as_str().unwrap().into(),
            if mount["readOnly"] == true { "ro" } else { "rw" },
        ));
    }
    let mounts: String = mounts
        .iter()
        .map(|(source, place, access)| {
            format!("mkdir -p {root}{place}; mount --bind -o {access} {source} {root}{place}\n")
        })
        .collect();
    let capabilities: String = strings(&container["securityContext"]["capabilities"]["add"])
        .iter()
        .map(|name| format!(",+{}", name.to_lowercase()))
        .collect();
    let script = format!(
        "mkdir -p {root}; mount -t tmpfs none {root}; ln -s usr/lib usr/lib64 {root}\n{mounts}mount -o remount,ro {root}
        PATH=/opt:/usr/bin:/usr/sbin exec {tracer} chroot {root} setpriv --no-new-privs --bounding-set=-all{capabilities} \"$@\""
    );
    let mut pod = tool("unshare --mount sh -ec");
    pod.args([&script, "pod"]).args(strings(command));
    pod
}

/// As the kubelet does it: a link to a directory, swapped in one step.
pub fn publish(lab: &Lab, version: &str, policy: &str) {
    lab.dir.write(&format!("config/{version}/policy.toml"), policy);
    sh(&format!(
        "cd {}; ln -s {version} ..new; mv -T ..new ..data; ln -sf ..data/policy.toml .",
        lab.dir.path("config")
    ));
}

pub fn wait_until_ready(pod: Running) -> Running {
    pod.wait_for_log("rocemark: ", 1);
    wait_until("the probe", || {
        assert!(!pod.so_far().err.contains("error"), "{:?}", pod.so_far());
        command::get("10.0.0.100:9479", "/healthz").is_some_and(|(status, _)| status == 200)
    });
    pod
}

fn terminate(pod: Running) -> Ran {
    pod.signal(rustix::process::Signal::TERM);
    pod.wait()
}

pub fn pins_on_the_node() -> String {
    sh("find /sys/fs/bpf -name 'rocemark*' | sort")
}

#[test]
fn the_pod_enforces_through_an_upgrade_and_a_rolling_update_and_can_be_removed() {
    need!(root, "helm", "setpriv");
    let lab = Lab::new();
    let started = |spec: &Value| wait_until_ready(pod(&lab, spec, ""));
    let first_chart = pod_spec(include_str!("../formats/chart-1-daemonset.yaml"));
    let chart = chart_pod("");
    let control_map = || sh("stat -c %i /sys/fs/bpf/rocemark/rocemark_ctl");

    publish(&lab, "..1", "mode = \"rewrite\"");
    let witness = lab.witness();
    let first = started(&first_chart);
    let pins = pins_on_the_node();
    let first_control_map = control_map();
    let sent = lab::under_load(&data(9, 0).tos(2).build(), || {
        terminate(first).ok();
        terminate(started(&chart)).ok();
        let new = started(&chart);
        publish(&lab, "..2", "mode = \"rewrite\"\n[roce]\ndscp = 40");
        new.wait_for_log("reloaded", 1);
    });
    let wire = witness.stop();
    assert!(wire.all(json!({"type": "total", "dscp": 0})).is_empty());
    assert_has(wire.summary(), json!({"roce_packets": sent, "untracked_packets": 0}));
    assert_has(wire.flow(json!({})), json!({"packets": sent, "dscp": 40}));
    assert!(pins.lines().all(|pin| pins_on_the_node().contains(pin)));
    assert_eq!(control_map(), first_control_map);

    let status = Ran::of(&mut in_pod(&lab, &chart, &json!(["rocemark", "status"]), "")).ok();
    assert!(status.out.contains(TX), "{status:?}");
    let night = json!(["rocemark", "nic", "--since", "1h", "--format", "json"]);
    let night = Ran::of(&mut in_pod(&lab, &chart, &night, "")).ok().records();
    assert!(std::fs::exists(lab.dir.path("node/var/lib/rocemark/history.db")).unwrap());
    assert!(!night.0.is_empty());

    pod(&lab, &chart_pod("--set detach=true"), "").wait_for_log("detached", 1);
    assert_eq!(pins_on_the_node(), "");
}

#[test]
fn the_pod_does_nothing_that_containerds_apparmor_profile_denies() {
    need!(root, "helm", "setpriv", "strace");
    let lab = Lab::new();
    let trace = apparmor::Trace::new(&lab.dir.path("trace"), &lab.dir.path("root"));
    let tracer = trace.tracer();
    publish(&lab, "..1", "mode = \"rewrite\"");

    // The first pod makes the pins, and the second adopts them.
    for version in ["..2", "..3"] {
        let running = wait_until_ready(pod(&lab, &chart_pod(""), &tracer));
        publish(&lab, version, &format!("mode = \"rewrite\" # {version}"));
        running.wait_for_log("reloaded", 1);
        assert_eq!(command::get("10.0.0.100:9479", "/metrics").unwrap().0, 200);
        terminate(running).ok();
    }
    Ran::of(&mut in_pod(&lab, &chart_pod(""), &json!(["rocemark", "status"]), &tracer)).ok();
    let remover = chart_pod("--set detach=true");
    let probe = &remover["containers"][0]["readinessProbe"]["exec"]["command"];
    Ran::of(&mut in_pod(&lab, &remover, probe, &tracer)).exits(1);
    let removing = pod(&lab, &remover, &tracer);
    removing.wait_for_log("detached", 1);
    Ran::of(&mut in_pod(&lab, &remover, probe, &tracer)).ok();
    terminate(removing);

    assert!(trace.changed().contains("/bpf/rocemark/rocemark_ctl"), "{:?}", trace.changed());
    assert_eq!(trace.denied(), [""; 0]);

    // The same trace must catch a pod that pins below /sys.
    let first_chart = pod_spec(include_str!("../formats/chart-1-daemonset.yaml"));
    terminate(wait_until_ready(pod(&lab, &first_chart, &tracer))).ok();
    assert!(trace.denied().contains(&"/sys/fs/bpf/rocemark".into()), "{:?}", trace.denied());
}
