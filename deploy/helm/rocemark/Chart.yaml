apiVersion: v2
name: rocemark
description: RoCEv2 and TCP flow marking and metrics on every GPU node
version: 0.2.0
appVersion: 0.2.0
