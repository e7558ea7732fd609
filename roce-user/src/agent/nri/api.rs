//! The fields that the plugin uses of NRI's messages (NRI 0.6.1 to 0.12, pkg/api/api.proto).

use std::collections::BTreeMap;

use prost::Message;

pub const RUNTIME_SERVICE: &str = "nri.pkg.api.v1alpha1.Runtime";

/// The events that the plugin subscribes to. NRI has a method of each one's name since 0.12, and
/// before that sends all but `CreateContainer` by the method `StateChange`.
#[derive(Clone, Copy, Debug, strum::EnumString, strum::FromRepr, strum::VariantArray)]
#[repr(i32)]
pub enum Event {
    RunPodSandbox = 1,
    RemovePodSandbox = 3,
    CreateContainer = 4,
    StartContainer = 6,
}

#[derive(Message)]
pub struct RegisterPluginRequest {
    #[prost(string, tag = "1")]
    pub plugin_name: String,
    #[prost(string, tag = "2")]
    pub plugin_idx: String,
}

#[derive(Message)]
pub struct ConfigureRequest {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

#[derive(Message)]
pub struct ConfigureResponse {
    /// Bit 0 is event 1 (pkg/api/event.go).
    #[prost(int32, tag = "2")]
    pub events: i32,
}

#[derive(Message)]
pub struct SynchronizeRequest {
    #[prost(message, repeated, tag = "1")]
    pub pods: Vec<PodSandbox>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

#[derive(Message)]
pub struct SynchronizeResponse {
    #[prost(bool, tag = "2")]
    pub more: bool,
}

#[derive(Message)]
pub struct StateChangeEvent {
    #[prost(int32, tag = "1")]
    pub event: i32,
    #[prost(message, required, tag = "2")]
    pub pod: PodSandbox,
}

/// The request of each [`Event`]'s own method. A pod's has no container.
#[derive(Message)]
pub struct EventRequest {
    #[prost(message, required, tag = "1")]
    pub pod: PodSandbox,
    #[prost(message, required, tag = "2")]
    pub container: Container,
}

#[derive(Message)]
pub struct CreateContainerResponse {
    #[prost(message, optional, tag = "1")]
    pub adjust: Option<ContainerAdjustment>,
}

#[derive(Message)]
pub struct PodSandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub uid: String,
    #[prost(string, tag = "4")]
    pub namespace: String,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: BTreeMap<String, String>,
    /// Zero once it has stopped.
    #[prost(uint32, tag = "9")]
    pub pid: u32,
}

#[derive(Message)]
pub struct Container {
    /// `NAME=value`. The runtime does not check that these are UTF-8.
    #[prost(bytes, repeated, tag = "8")]
    pub env: Vec<Vec<u8>>,
    #[prost(message, required, tag = "11")]
    pub linux: LinuxContainer,
}

#[derive(Message)]
pub struct LinuxContainer {
    #[prost(string, tag = "5")]
    pub cgroups_path: String,
}

#[derive(Message)]
pub struct ContainerAdjustment {
    #[prost(message, repeated, tag = "4")]
    pub env: Vec<KeyValue>,
}

#[derive(Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}
