import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.regex.Pattern;
import java.util.regex.PatternSyntaxException;

/** For each pattern in the file: "invalid", or a 0 or 1 for each further argument that it matches. */
public final class Regexes {
    private Regexes() {}

    public static void main(String[] args) throws Exception {
        for (String line : Files.readAllLines(Paths.get(args[0]))) {
            try {
                Pattern pattern = Pattern.compile(line);
                for (String text : Arrays.asList(args).subList(1, args.length)) {
                    System.out.print(pattern.matcher(text).matches() ? 1 : 0);
                }
                System.out.println();
            } catch (PatternSyntaxException e) {
                System.out.println("invalid");
            }
        }
    }
}
