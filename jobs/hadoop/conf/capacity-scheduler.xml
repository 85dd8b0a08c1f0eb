<?xml version="1.0"?>
<!-- See core-site.xml. -->
<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default,training</value></property>
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.default.user-limit-factor</name><value>2</value></property>
  <property><name>yarn.scheduler.capacity.root.training.capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.training.user-limit-factor</name><value>2</value></property>
  <property><name>yarn.scheduler.capacity.maximum-am-resource-percent</name><value>0.5</value></property>
  <property><name>yarn.scheduler.capacity.node-locality-delay</name><value>0</value></property>
  <!-- The default of 5 ms keeps an idle ResourceManager busy. -->
  <property><name>yarn.scheduler.capacity.schedule-asynchronously.scheduling-interval-ms</name><value>50</value></property>
</configuration>
