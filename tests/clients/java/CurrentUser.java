import java.net.URI;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import java.security.KeyStore;
import okhttp3.OkHttpClient;

/**
 * Prints current_user, with the certificate in {@code javax.net.ssl.keyStore}.
 *
 * <p>usage: CurrentUser URL
 */
public final class CurrentUser {
    private CurrentUser() {}

    public static void main(String[] args) throws Exception {
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init((KeyStore) null);
        OkHttpClient.Builder http = new OkHttpClient.Builder()
                .sslSocketFactory(SSLContext.getDefault().getSocketFactory(), (X509TrustManager) trust.getTrustManagers()[0]);
        System.out.println(new Connection(URI.create(args[0]), http).run("SELECT current_user", false).get(0).get(0));
        System.exit(0);
    }
}
