import io.airlift.units.Duration;
import io.trino.client.ClientSession;
import io.trino.client.OkHttpUtil;
import io.trino.client.StatementClient;
import io.trino.client.StatementClientFactory;
import java.io.File;
import java.net.URI;
import java.time.ZoneId;
import java.util.Locale;
import java.util.Optional;
import okhttp3.OkHttpClient;

/** Prints the current user, signed in as Trino's CLI and JDBC driver do it. Takes a URL and a CA's file. */
public final class Ticket {
    public static void main(String[] arguments) {
        OkHttpClient.Builder http = new OkHttpClient.Builder().readTimeout(java.time.Duration.ofMinutes(1));
        Optional<String> none = Optional.empty();
        OkHttpUtil.setupSsl(http, none, none, none, Optional.of(arguments[1]), none, none, false);
        OkHttpUtil.setupKerberos(http, "${SERVICE}@${HOST}", "trino", false, none, file("KRB5_CONFIG"),
                Optional.empty(), file("KRB5CCNAME"), false, Optional.empty());
        ClientSession session = ClientSession.builder().server(URI.create(arguments[0])).user(Optional.of("ann"))
                .source("java").timeZone(ZoneId.of("UTC")).locale(Locale.ENGLISH)
                .clientRequestTimeout(Duration.valueOf("2m")).build();
        try (StatementClient client =
                StatementClientFactory.newStatementClient(http.build(), session, "SELECT current_user")) {
            for (; client.isRunning(); client.advance()) {
                if (client.currentData().getData() != null) {
                    client.currentData().getData().forEach(System.out::println);
                }
            }
            if (client.finalStatusInfo().getError() != null) {
                System.out.println(client.finalStatusInfo().getError().getMessage());
            }
        } catch (RuntimeException error) {
            System.out.println(error.getMessage());
        }
        System.exit(0);
    }

    private static Optional<File> file(String variable) {
        return Optional.of(new File(System.getenv(variable)));
    }
}
