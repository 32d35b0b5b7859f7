# Every rule whose condition holds fires, lowest priority first, so the last to set the group decides.
# docs/rules.md describes the language.
---
name: scheduled jobs
priority: 10
condition: 'request.getHeader("X-Trino-Source") == "airflow"'
actions:
  - 'result.put("routingGroup", "etl")'
---
name: writes
priority: 20
condition: >
  trinoQueryProperties.getResourceGroupQueryType() == "INSERT"
  || request.getHeader("X-Trino-Client-Tags") contains "batch"
actions:
  - 'result.put("routingGroup", "etl")'
---
name: retired table
priority: 30
condition: 'trinoQueryProperties.tablesContains("hive.web.clicks_v1")'
actions:
  - 'result.put("refuse", "clicks_v1 is retired; use hive.web.clicks")'
