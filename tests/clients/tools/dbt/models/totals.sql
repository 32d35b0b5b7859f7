{{ config(materialized='table') }}

SELECT label, count(*) AS orders, {{ var('turn') }} AS turn
FROM tpch.tiny.orders JOIN {{ ref('statuses') }} ON orderstatus = code
GROUP BY label
