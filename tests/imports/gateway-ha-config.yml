requestRouter:
  port: 8443
  name: prestoRouter
  ssl: True
  keystorePass: hunter2
dataStore:
  jdbcUrl: jdbc:mysql://db.example.com:3306/prestogateway?useSSL=true&autoReconnect=true
  user: gateway
  password: p@ss/${word}
  driver: com.mysql.cj.jdbc.Driver
server:
  applicationConnectors:
    - type: http
      port: 8090
notifier:
  smtpHost: mail.example.com
  startTlsEnabled: true
  sender: gateway@example.com
  recipients: [ops@example.com]
modules:
  - com.lyft.data.gateway.ha.module.NotifierModule
routingRules:
  rulesEngineEnabled: true
  rulesConfigPath: rules.yml
