import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.HashMap;
import java.util.Map;

/** For each MVEL script in the file: what it puts under "routingGroup", or "throws". */
public final class Scripts {
    private Scripts() {}

    public static void main(String[] args) throws Exception {
        // By reflection, so that this compiles where MVEL is not installed.
        Class<?> mvel = Class.forName("org.mvel2.MVEL");
        for (String line : Files.readAllLines(Paths.get(args[0]))) {
            Map<String, Object> result = new HashMap<>();
            Map<String, Object> variables = new HashMap<>();
            variables.put("result", result);
            try {
                Object compiled = mvel.getMethod("compileExpression", String.class).invoke(null, line);
                mvel.getMethod("executeExpression", Object.class, Map.class).invoke(null, compiled, variables);
                System.out.println(result.get("routingGroup"));
            } catch (java.lang.reflect.InvocationTargetException e) {
                System.out.println("throws");
            }
        }
    }
}
