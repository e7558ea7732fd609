apiVersion: v2
name: rocemark
description: RoCEv2 and TCP flow marking and metrics on every GPU node
version: 0.1.0
appVersion: 0.1.0
