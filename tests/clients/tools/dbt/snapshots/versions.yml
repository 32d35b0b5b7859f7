snapshots:
  - name: versions
    relation: ref('latest')
    config: {strategy: timestamp, unique_key: id, updated_at: changed}
