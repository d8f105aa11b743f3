# Beside this file:
#   tenure ca show > ca.pem
#   tenure token create --role read --name prometheus > token
rule_files: [alerts.yml]

scrape_configs:
  - job_name: tenure
    scrape_interval: 15s
    scheme: https
    tls_config: { ca_file: ca.pem }
    authorization: { credentials_file: token }
    static_configs:
      # Every node, by its advertised address.
      - targets: ["a.example:7400", "b.example:7400", "c.example:7400"]
