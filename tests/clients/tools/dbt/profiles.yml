shop:
  target: segue
  outputs:
    segue:
      type: trino
      method: none
      user: dbt
      host: 127.0.0.1
      port: "{{ env_var('PORT') | int }}"
      database: lake
      schema: shop
      # The file metastore has no lock that two clusters share.
      threads: 1
      # A retry would hide an error.
      retries: 1
