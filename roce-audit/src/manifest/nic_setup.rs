//! Objects other than MachineConfigs that set up a NIC.

use roce_model::listing::Findings;
use roce_model::policy::Policy;
use serde_json::Value;

use super::items;
use crate::script::{Effect, Review, ScriptJudge};

/// A DaemonSet's containers, or a ConfigMap's files: each one's name, and its text as a script.
pub fn scripts(object: &Value) -> Vec<(&str, String)> {
    let files = object["data"].as_object().into_iter().flatten();
    let files = files.filter_map(|(name, text)| Some((name.as_str(), text.as_str()?.to_owned())));
    let pod = &object["spec"]["template"]["spec"];
    let containers = items(&pod["initContainers"]).chain(items(&pod["containers"]));
    let containers = containers
        .map(|container| (container["name"].as_str().unwrap_or_default(), script(container)));
    files.chain(containers).collect()
}

pub(super) fn script(container: &Value) -> String {
    let quoted = |word: &Value| Some(shlex::try_quote(word.as_str()?).ok()?.into_owned());
    let assign = |variable: &Value| {
        let value = match &variable["value"] {
            Value::Null => "$(valueFrom)".into(),
            text @ Value::String(_) => quoted(text)?,
            other => other.to_string(),
        };
        Some(format!("export {}={value}\n", variable["name"].as_str()?))
    };
    let line = |words: &mut dyn Iterator<Item = &Value>| {
        words.filter_map(quoted).collect::<Vec<_>>().join(" ") + "\n"
    };
    let mut script: String = items(&container["env"]).filter_map(assign).collect();
    script += &line(&mut items(&container["command"]).chain(items(&container["args"])));
    script + &line(&mut items(&container["lifecycle"]["postStart"]["exec"]["command"]))
}

/// NVIDIA's nic-configuration-operator, whose example template gives the defaults. Returns `None`
/// if it leaves RoCE alone.
pub fn template(
    object: &Value,
    subject: &str,
    policy: &Policy,
    findings: &mut Findings,
) -> Option<Review> {
    let roce = &object["spec"]["template"]["roceOptimized"];
    if roce["enabled"] != true || object["spec"]["resetToDefault"] == true {
        return None;
    }
    let qos = &roce["qos"];
    let mut judge = ScriptJudge::new(subject, policy, findings);
    for (key, default) in [("trust", "dscp"), ("pfc", "0,0,0,1,0,0,0,0")] {
        let value = qos[key].as_str().unwrap_or(default);
        judge.quote(&format!("{key}: {value}"));
        // The operator hands both to mlnx_qos.
        let arguments = ["-i", "each", &format!("--{key}"), value].map(String::from);
        for effect in judge.of_mlnx_qos(&arguments) {
            judge.effect(effect);
        }
    }
    if !qos["tos"].is_null() {
        let tos = qos["tos"].as_str().map_or_else(|| qos["tos"].to_string(), String::from);
        judge.quote(&format!("tos: {tos}"));
        judge.effect(Effect::Tos(tos));
    }
    Some(judge.finish())
}
