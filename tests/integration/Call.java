import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;

/** Takes a version of HTTP, then pairs of a URL and a file to post, and prints each answer's body and status. */
public class Call {
    public static void main(String[] arguments) throws Exception {
        var version = HttpClient.Version.valueOf(arguments[0]);
        var client = HttpClient.newBuilder().version(version).proxy(HttpClient.Builder.NO_PROXY).build();
        for (int index = 1; index < arguments.length; index += 2) {
            var body = HttpRequest.BodyPublishers.ofByteArray(Files.readAllBytes(Path.of(arguments[index + 1])));
            var request = HttpRequest.newBuilder(URI.create(arguments[index])).POST(body).build();
            var response = client.send(request, HttpResponse.BodyHandlers.ofString());
            System.out.println(response.body() + "\n" + response.statusCode());
        }
    }
}
