apiVersion: v2
name: segue
description: A gateway for Presto and Trino fleets
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
keywords: [presto, trino, gateway]
