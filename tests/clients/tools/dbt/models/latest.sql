{{ config(materialized='incremental', incremental_strategy='merge', unique_key='id', views_enabled=false) }}

-- Each turn changes five rows and adds ten.
SELECT id + 10 * {{ var('turn') }} AS id, {{ var('turn') }} AS turn,
    date_add('day', {{ var('turn') }}, TIMESTAMP '2026-01-01 00:00:00.000000') AS changed
FROM UNNEST(sequence(0, 14)) AS ids (id)
