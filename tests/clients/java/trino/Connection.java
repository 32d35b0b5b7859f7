import io.trino.client.ClientSession;
import io.trino.client.StatementClient;
import io.trino.client.StatementClientFactory;
import io.airlift.units.Duration;
import java.net.URI;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import okhttp3.OkHttpClient;

final class Connection {
    private final OkHttpClient http;
    private final URI server;
    private final Map<String, String> prepared = new HashMap<>();
    private String transaction;

    Connection(URI server) {
        this(server, new OkHttpClient.Builder());
    }

    Connection(URI server, OkHttpClient.Builder http) {
        this.http = http.readTimeout(60, TimeUnit.SECONDS).build();
        this.server = server;
    }

    /** With {@code cancel}, it stops at the first row: closing a running client cancels its query. */
    List<List<Object>> run(String sql, boolean cancel) {
        List<List<Object>> rows = new ArrayList<>();
        read(sql, rows::add, () -> cancel && !rows.isEmpty());
        return rows;
    }

    void read(String sql, Consumer<List<Object>> take, BooleanSupplier hasEnough) {
        try (StatementClient client = StatementClientFactory.newStatementClient(http, session(), sql)) {
            for (; client.isRunning(); client.advance()) {
                if (client.currentData().getData() != null) {
                    client.currentData().getData().forEach(take);
                }
                if (hasEnough.getAsBoolean()) {
                    return;
                }
            }
            if (client.finalStatusInfo().getError() != null) {
                throw new IllegalStateException(client.finalStatusInfo().getError().getMessage());
            }
            prepared.putAll(client.getAddedPreparedStatements());
            if (client.getStartedTransactionId() != null || client.isClearTransactionId()) {
                transaction = client.getStartedTransactionId();
            }
        }
    }

    private ClientSession session() {
        return ClientSession.builder().server(server).user(Optional.of("ann")).source("java")
                .timeZone(ZoneId.of("UTC")).locale(Locale.ENGLISH).transactionId(transaction)
                .preparedStatements(prepared).clientRequestTimeout(Duration.valueOf("2m")).build();
    }
}
