import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.net.URI;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Runs scenario.json with the client library under an engine's JDBC driver, and prints what it got.
 * It is compiled once with each engine's Connection.
 *
 * <p>usage: Scenario URL SCENARIO
 */
public final class Scenario {
    private Scenario() {}

    public static void main(String[] args) throws Exception {
        ObjectMapper json = new ObjectMapper();
        JsonNode scenario = json.readTree(new File(args[1]));
        Connection connection = new Connection(URI.create(args[0]));
        Map<String, Object> results = new LinkedHashMap<>();

        results.put("values", connection.run(scenario.get("values").asText(), false));
        try {
            connection.run(scenario.get("error").asText(), false);
        } catch (IllegalStateException error) {
            results.put("error", error.getMessage());
        }

        List<List<Object>> rows = connection.run(scenario.get("large").asText(), false);
        results.put("large", json.createObjectNode().put("rows", rows.size()).put("digest", rows.toString().hashCode()));

        connection.run("PREPARE p FROM SELECT ? + 1, ?", false);
        results.put("parameters", connection.run("EXECUTE p USING 41, 'it''s'", false));

        List<Object> inTransaction = new ArrayList<>();
        connection.run("START TRANSACTION", false);
        for (JsonNode sql : scenario.get("transaction")) {
            inTransaction.add(connection.run(sql.asText(), false));
        }
        connection.run("COMMIT", false);
        results.put("transaction", inTransaction);

        String mark = "m" + Long.toHexString(System.nanoTime());
        connection.run(scenario.get("endless").asText().replace("MARK", mark), true);
        for (int tries = 0; tries < 100 && !"FAILED".equals(results.get("cancelled")); tries++) {
            Thread.sleep(100);
            results.put("cancelled", connection.run(scenario.get("state").asText().replace("MARK", mark), false).get(0).get(0));
        }
        System.out.write(json.writeValueAsBytes(results));
        System.out.flush();
        // OkHttp's threads would keep the JVM for a minute.
        System.exit(0);
    }
}
