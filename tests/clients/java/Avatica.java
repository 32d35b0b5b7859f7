import java.sql.DriverManager;
import java.sql.ResultSet;

/**
 * Prints the broker that answers each of several JDBC connections.
 *
 * <p>usage: Avatica URL
 */
public final class Avatica {
    private Avatica() {}

    public static void main(String[] args) throws Exception {
        for (int number = 0; number < 16; number++) {
            try (java.sql.Connection connection = DriverManager.getConnection(
                            "jdbc:avatica:remote:url=" + args[0] + "/druid/v2/sql/avatica/", "ann", "hunter2");
                    ResultSet rows = connection.createStatement().executeQuery("SELECT 'by jdbc'")) {
                while (rows.next()) {
                    System.out.println(rows.getString(1));
                }
            }
        }
    }
}
