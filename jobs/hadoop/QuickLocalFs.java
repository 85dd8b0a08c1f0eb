// The local cluster's file system for NodeManagers. Maven's jars lack Hadoop's native library, without which Hadoop
// starts a `chmod` for each file that it unpacks: ten seconds for cnn-mr's archive, on each node.
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

public class QuickLocalFs extends DelegateToFileSystem {
  public QuickLocalFs(URI uri, Configuration configuration) throws IOException, URISyntaxException {
    super(uri, new Raw(), configuration, "file", false);
  }

  @Override
  public int getUriDefaultPort() {
    return -1;
  }

  @Override
  public boolean isValidName(String name) {
    return true;
  }

  private static class Raw extends RawLocalFileSystem {
    @Override
    public void setPermission(Path path, FsPermission permission) throws IOException {
      Files.setAttribute(pathToFile(path).toPath(), "unix:mode", (int) permission.toShort());
    }
  }
}
