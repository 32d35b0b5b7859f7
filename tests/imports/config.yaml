serverConfig:
  node.environment: test
  http-server.http.port: 8081
dataStore:
  jdbcUrl: jdbc:postgresql://db.example.com/gateway?sslmode=verify-full
  user: gateway
  password: ${ENV:DB_PASSWORD}
  queryHistoryHoursRetention: 24
routing:
  defaultRoutingGroup: main
authentication:
  defaultType: form
authorization:
  admin: (.*)ADMIN(.*)
  user: (.*)USER(.*)
presetUsers:
  ann: {password: hunter2, privileges: ADMIN_USER}
  bob: {password: hunter2, privileges: USER}
  eve: {password: hunter2, privileges: NONE}
routingRules:
  rulesEngineEnabled: true
  rulesType: EXTERNAL
  rulesExternalConfiguration:
    urlPath: https://router.example.com/route
