import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.net.URI;
import java.util.List;
import java.util.Scanner;

/**
 * Reads results with the client library under an engine's JDBC driver. It speaks as read.py does.
 *
 * <p>usage: Read
 */
public final class Read {
    private static final Scanner INPUT = new Scanner(System.in, "UTF-8");
    private final long pauseAt;
    private long rows;
    private long anyOrder;
    private long inOrder;
    private int version;

    private Read(long pauseAt) {
        this.pauseAt = pauseAt;
    }

    public static void main(String[] args) {
        while (INPUT.hasNextLine()) {
            String[] request = INPUT.nextLine().split(" ", 3);
            Read read = new Read(Long.parseLong(request[1]));
            ObjectNode result = new ObjectMapper().createObjectNode();
            try {
                new Connection(URI.create(request[0])).read(request[2], read::take, () -> false);
            } catch (IllegalStateException error) {
                result.put("error", error.getMessage());
            }
            result.put("rows", read.rows).put("anyOrder", read.anyOrder).put("inOrder", read.inOrder);
            System.out.println(result.put("version", read.version));
        }
        // OkHttp's threads would keep the JVM for a minute.
        System.exit(0);
    }

    private void take(List<Object> row) {
        long digest = row.hashCode() * 0x9E3779B97F4A7C15L;
        anyOrder += digest ^ digest >>> 29;
        inOrder = inOrder * 1_000_003 + digest;
        if (row.get(row.size() - 1) instanceof Integer) {
            version = Math.max(version, (Integer) row.get(row.size() - 1));
        }
        if (++rows == pauseAt) {
            System.out.println("{\"paused\":true}");
            INPUT.nextLine();
        }
    }
}
